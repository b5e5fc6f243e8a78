"""Scoring many edits at once, and measuring xaidiff itself.

xaidiff explains an image classifier with a *counterfactual*: a realistic edit of a photo to which
the classifier gives the labels that the user asked for. `xaidiff.metrics` measures one such edit.
This package measures many, from xaidiff or from any other tool.

- `public` is `xaidiff.evaluate`. `pairs` matches the originals with their edits, `scoring` scores
  each pair, `summary` sums them up into the types of `record`, and `folder` writes the output.
  `cout` is a metric of how early the label flips when the largest changes are applied first.
- `tasks` is the command `xaidiff evaluate`, which scores several changes of label on a data set.
  `task_images` chooses their images, and `memorisation` tests whether the diffusion model that
  draws the edits copies its training images.
- `reproduce` runs the experiments of Vaeth et al., 2024, "Generative Example-Based Explanations"
  (arXiv:2410.20890). `paper_tables` lists them with their published figures, and `claims` checks
  whether the paper's conclusions hold for our measurements.
- `bench` measures time and memory.
"""
