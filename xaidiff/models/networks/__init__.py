"""xaidiff's own networks, and the checkpoint files that hold them.

xaidiff explains a classifier by editing an image until it gets another label. A *prior* is an
unconditional diffusion model of the images, which keeps the edited image realistic:

- `denoiser` has the base class of all priors, and `prior_kinds` finds the class for a stored one.
- `lean_prior` is the kind that xaidiff trains. `unet` is its small U-Net, and `edm` scales that
  network's input and output as in Karras et al. (2022).
- `diffusers_prior` is the kind that wraps a diffusers DDPM.
- `fine_prior` is a small extra denoiser for low noise levels, at any image size.

Networks that produce images:

- `editor` edits an image toward a wanted label in one pass.
- `enlarger` is a super-resolution network, which doubles an image's height and width.
- `discriminator` has the GAN discriminators against which those two are trained.

Storage:

- `weights` reads and writes checkpoints, and `architectures` builds the network that one describes.
"""
