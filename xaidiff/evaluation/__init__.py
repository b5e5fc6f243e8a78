"""Measuring xaidiff itself: the commands `xaidiff evaluate`, `reproduce` and `bench`.

xaidiff explains an image classifier by editing photos. `xaidiff.metrics` measures one explanation.
This package runs many explanations, and gives the figures that the documentation reports. An
explanation's main image is the counterfactual: a realistic edit of a photo to which the classifier
gives the labels that the user asked for. "The paper" is Vaeth et al., 2024, "Generative
Example-Based Explanations" (arXiv:2410.20890).

- `evaluate` scores the explanations of one classifier on a data set. It uses `cout`, a metric of
  how early the label flips when an edit's pixels are applied with the largest changes first. It
  also uses `memorisation`, a test of whether the diffusion model that draws the edits copies its
  training images.
- `reproduce` runs the paper's experiments. `paper_tables` lists them with their published figures,
  and `claims` checks whether the paper's conclusions hold for our measurements.
- `bench` measures time and memory.
"""
