"""Measuring xaidiff itself: the commands `xaidiff evaluate`, `reproduce` and `bench`.

`xaidiff.metrics` measures one explanation. This package runs many, and gives the figures that the
documentation reports. An explanation's main image is the counterfactual: a realistic edit of a
photo that gets the wanted labels. "The paper" is Vaeth et al., 2024, "Generative Example-Based
Explanations" (arXiv:2410.20890).

- `evaluate` scores a model's explanations on a data set. It uses `cout`, a metric of how much the
  largest changes matter, and `memorisation`, a test of whether a diffusion model copies its data.
- `reproduce` runs the paper's experiments. `paper_tables` lists them with their published figures,
  and `claims` checks the paper's conclusions against ours.
- `bench` measures time and memory.
"""
