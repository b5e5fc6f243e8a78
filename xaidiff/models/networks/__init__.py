"""xaidiff's own networks, and the checkpoint files that hold them.

A *prior* is an unconditional diffusion model of the images, which keeps an explanation realistic:

- `denoiser` has the base class of all priors, and `prior_kinds` finds the class for a stored one.
- `lean_prior` is the kind that xaidiff trains. `unet` is its network, and `edm` its scaling.
- `diffusers_prior` is the kind that wraps a diffusers DDPM.
- `fine_prior` is a small extra denoiser for low noise levels, at any image size.

Networks that draw:

- `editor` edits an image toward a wanted label in one pass.
- `enlarger` doubles an image's sides.
- `discriminator` has the adversaries with which those two are trained.

Storage:

- `weights` reads and writes checkpoints, and `architectures` builds the network that one describes.
"""
