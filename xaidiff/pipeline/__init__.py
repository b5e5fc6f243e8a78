"""The steps between a user's call and a `Result`. `xaidiff.Explainer` strings them together.

A photo is first cropped and resized into the classifier's input (`xaidiff.images`). Then:

1. `diagnostics` refuses at once what none of the methods could do.
2. `search` poses each kind of example (counterfactual, affirmative, adversarial) as a problem, and
   hands it to one of `xaidiff.methods`.
3. `explaining` runs that search for each setting, has the images scored, and builds the results.
4. `attribution` and `enlarging` add heat maps and larger pictures, when someone reads them.

`placement` chooses the device for all of these. `checks` detects a classifier that was wrapped
wrongly, or a prior (the diffusion model of the images) that does not suit it.
"""
