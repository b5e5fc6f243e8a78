"""The networks that explain a classifier, and the bundles that hold them.

A *bundle* is a classifier together with its *prior* (an unconditional diffusion model of its
images) and xaidiff's other networks for it. It is a folder on disk, and a `Bundle` in memory.

- `bundle` reads bundles and priors, and `saving` writes a bundle.
- `graph_export` converts a user's network into a form that can be saved without its code.
- `fitted` reads the networks that `xaidiff fit` trained, and tells which classifier they are for.
- `sampler_settings` holds the settings of the diffusion methods, which a bundle can override.
- `on_device` has `Models`: a bundle's networks on one device, as methods and metrics get them.
- `networks` defines the networks themselves, and their checkpoint files.
"""
