"""Fine-tune a copy of a classifier to ignore the things that its user does not want it to rely on.

An audit (`xaidiff.auditing`) lists a classifier's *reasons*: regions or image properties, such as a
watermark, that flip its prediction when they are moved between real images. The user picks the
unwanted ones. A *repair* moves those between the training images at random, until they say nothing
about the labels, and fine-tunes on the result.

- `public` is the Python call `xaidiff.repair`, and the module `repair` runs the steps in order.
- `data` reads the training, held-out and test images, and `copies` finds duplicates among them.
- `batches` draws the training batches, and `tuning` trains on them.
- `comparing` compares the two models' accuracies, and `outcome` adds a new audit of the copy.
- `saving` writes the model, its card and the report, and `exporting` converts it to plain PyTorch.
"""
