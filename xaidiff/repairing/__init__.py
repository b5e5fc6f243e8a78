"""Fine-tune a copy of a classifier to ignore the things that its user does not want it to rely on.

An audit (`xaidiff.auditing`) lists a classifier's *reasons*: regions (such as a watermark) or image
properties (such as a colour cast) that flip its prediction when they are moved from one real image
to another. The user picks the unwanted ones. A *repair* moves the unwanted regions and properties
between the training images at random, so that they no longer predict the labels. It then fine-tunes
a copy of the classifier on those images.

- `public` defines the function that users call as `xaidiff.repair`.
- `repair` runs a repair's steps in order.
- `data` reads the training, held-out and test images, and `copies` finds duplicates among them.
- `batches` draws the training batches, and `tuning` trains on them.
- `comparing` compares the accuracies of the original classifier and the copy.
- `outcome` runs that comparison, and audits the copy to show what it relies on now.
- `saving` writes the copy, its model card and an HTML report.
- `exporting` converts the copy into files that PyTorch loads without xaidiff.
"""
