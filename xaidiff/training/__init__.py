"""Training of every network that xaidiff uses.

xaidiff explains an image classifier by editing images until the prediction changes. A *bundle* is a
folder that holds a classifier, and the networks that make and measure those edits. Two modules run
the commands that train the networks:

- `bundle` runs `xaidiff train`, which trains one network of a bundle.
- `fit` runs `xaidiff fit`, which trains the prior, the fine prior and the editor (see below) for an
  existing classifier.

Each kind of network has a module with a `TrainingTask`, which defines its loss and its validation:

- `prior`: an unconditional diffusion model of the images.
- `fine_prior`: a small denoiser for low noise levels, which helps to measure an edit's realism.
- `classifier`: a classifier, or the judge (a second, independent classifier, which checks whether
  an edit that convinced the first one convinces it too).
- `enlarger`: a super-resolution network, which shows an edit at a higher resolution.
- `editor`: a network that edits an image toward a target label in one pass. It is helped by
  `predictions` (the classifier's outputs on the data), `pairs` (its batches), `editor_losses` (most
  terms of its loss), `validity` (the term that asks for the target label), `edit_masks` (where an
  edit lies), `windows` (differentiable crops) and `preview` (a picture of its progress).

All tasks share `loop` (the training loop), `state` (saving and resuming), `muon` (the optimisers)
and `revival` (restarting residual blocks whose activations have become zero for every input).
"""
