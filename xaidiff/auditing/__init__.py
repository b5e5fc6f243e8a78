"""Find out what a user's classifier relies on, and whether it has been set up correctly.

An *audit* takes a classifier and a folder of images, and writes a report with two kinds of result:

- *Reasons*: things that differ between the real images, and that flip the classifier's prediction
  when they are moved from one image to another, such as a watermark or a colour cast.
- A *counterfactual* for each image, if the model has a way to draw one: a realistic, slightly
  changed image that gets another label.

The modules:

- `public` is the Python call `xaidiff.audit`, and the module `audit` runs the steps in order.
- `folder` reads and classifies images, and `sample` chooses those in which reasons are sought.
- `reasons` is the package that finds, tests, describes and stores the reasons.
- `counterfactuals` makes and measures each image's counterfactual.
- `store` keeps those on disk, so that an audit can resume.
- `report` writes the HTML report and the CSV table.
- `shares` is a proportion with its confidence interval.
- `check` is the separate command `xaidiff check`, a quick test of a model's setup.
"""
