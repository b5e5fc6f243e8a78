"""Labelled images for training, evaluating and auditing: built-in data sets, and users' folders.

- `dataset` has the two types that every data set uses, and `sources` turns what the user typed
  into a loaded one.
- `celeba`, `mnist` and `sportballs` are the built-in data sets. `shortcut` biases a data set on
  purpose, to train a classifier that relies on the wrong thing.
- `listing` finds the images in a user's folder, and `folder` finds their labels and loads them.
  `labels_csv` reads a table of labels, with `csv_layout` and `csv_columns`.
- `truth` matches a folder's labels to a classifier's. `vetting` uses them to check that the
  classifier is set up as its owner meant, against the alternatives in `hypotheses`.
"""
