"""The steps between a user's call and a `Result`. `xaidiff.Explainer` strings them together.

A `Result` explains a classifier's decision on a photo with three edited images, or *examples*. The
*counterfactual* is a realistic edit that gets the label that the user asks for. The *affirmative*
is a realistic edit of the counterfactual that gets the original label again. The *adversarial*
example gets the asked label with an unrealistic change. A *method* is an algorithm that finds such
an edit.

A photo is first cropped and resized into the classifier's input (`xaidiff.images`). Then:

1. `diagnostics` raises an error at once if no method can work with this classifier and photo.
2. `search` gives each example a start image and wanted labels, and hands those to one of
   `xaidiff.methods`.
3. `explaining` calls `search` for each random seed and each λ that the user asks for. λ is the
   weight on convincing the classifier, as against staying close to the photo. `explaining` then has
   the images measured, and builds the results.
4. `attribution` and `enlarging` add heat maps of the pixels that mattered, and larger pictures for
   display. Both are computed only when they are first read.

`placement` chooses the device for all of these. `checks` detects a classifier that was set up
wrongly, as with the wrong normalisation, or a prior (the diffusion model of the images) that does
not suit the user's images. `progress` reports how far the work is, and `sampling` draws new images
from a prior.
"""
