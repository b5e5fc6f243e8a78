"""Labelled images, from well-known data sets and from users' folders.

xaidiff trains its networks on these images, and tests classifiers on them. It also tests its
explanations on them, which are edits of an image that change a classifier's prediction.

- `dataset` has `Dataset` (images and labels in memory) and `DatasetSource` (how to load one).
  `sources` turns the name or path that the user typed into a loaded `Dataset`.
- `celeba`, `mnist` and `sportballs` (synthetic pictures of balls) are the data sets that xaidiff
  knows. `shortcut` biases a data set on purpose, to train a classifier that relies on the
  background.
- `listing` finds the images in a user's folder, and `folder` finds their labels and loads them.
  `labels_csv` reads a table of labels, with `csv_layout`, `csv_columns` and `csv_groups`.
- `truth` matches a folder's labels to a classifier's. `vetting` uses those labels to check that the
  user gave the classifier's class order, channel order and normalisation correctly. `hypotheses`
  scores other orders and normalisations for that check.
"""
