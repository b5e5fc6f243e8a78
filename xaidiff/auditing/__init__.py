"""Find out what a user's classifier relies on, and whether it has been set up correctly.

An *audit* takes a classifier and a folder of images, and writes a report with these results:

- A *summary*: the accuracy, the mistakes, and the error rates of groups such as women and men.
- *Reasons*: things that differ between the real images, and that flip the classifier's prediction
  when they are moved from one image to another, such as a watermark or a colour cast.
- *Counterfactuals*: for each image, a realistic, slightly changed copy that gets another label.
  These are made only if the classifier comes with a generative network that can draw them, such as
  a diffusion model.

The modules:

- `public` defines the function that users call as `xaidiff.audit`.
- `audit` runs an audit's steps in order.
- `folder` reads images, `classifying` classifies a whole folder in batches, and `sample` keeps the
  images in which reasons are sought. `answers` holds the predictions and the true labels.
- `scores` measures the accuracy, and `groups` each group's error rates. `gaps` tests whether the
  groups really differ, and `limits` whether the classifier is as good as the user demands.
- `summary` gathers those figures and writes `summary.json`. `sentences` puts them into words.
- `reasons` is the package that finds, tests, describes and stores the reasons.
- `counterfactuals` makes and measures each image's counterfactual.
- `store` keeps the counterfactuals on disk, so that an interrupted audit can resume.
- `report` writes the HTML report and the CSV table.
- `shares` defines a proportion with its confidence interval.
- `check` is the separate command `xaidiff check`, which quickly looks for mistakes in how the
  classifier was loaded, such as a wrong normalisation or order of classes.
"""
