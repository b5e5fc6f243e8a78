"""The networks that explain a classifier, and the bundles that hold them.

xaidiff explains a classifier by editing an image until it gets another label. Each algorithm for
that is a *method*, and each measurement of the edited image is a *metric*.

A *bundle* is a classifier together with its *prior* (an unconditional diffusion model of its
images) and xaidiff's other networks for it. It is a folder on disk, and a `Bundle` in memory.

- `bundle` reads bundles and priors, and `saving` writes a bundle.
- `graph_export` converts a user's network into a form that can be saved without its code.
- `fitted` reads the networks that the command `xaidiff fit` trained on a user's images, and tells
  which classifier they are for.
- `sampler_settings` holds the settings of the methods that sample from the prior. A bundle can
  override those settings.
- `on_device` has `Models`: a bundle's networks on one device, as methods and metrics get them.
- `networks` defines the networks themselves, and their checkpoint files.
"""
