"""Training of every network that xaidiff uses.

A *bundle* is a folder that holds a classifier and the networks that help to explain it. Two
commands train those networks:

- `bundle` runs `xaidiff train`, which trains one network of a bundle.
- `fit` runs `xaidiff fit`, which trains all that is needed to explain an existing classifier.

Each kind of network has a `TrainingTask`, which defines its loss and its validation:

- `prior`: an unconditional diffusion model of the images.
- `fine_prior`: a small denoiser for low noise levels.
- `classifier`: a classifier, or the judge (a second, oracle classifier that only scores results).
- `enlarger`: a super-resolution network.
- `editor`: a network that edits an image toward a target label in one pass. It is helped by
  `predictions` (the classifier's outputs on the data), `pairs` (its batches), `editor_losses` and
  `validity` (the terms of its loss), `edit_masks` (where an edit lies), `windows` (differentiable
  crops) and `preview` (a picture of its progress).

All tasks share `loop` (the training loop), `state` (saving and resuming), `muon` (the optimisers)
and `revival` (restarting dead residual blocks).
"""
