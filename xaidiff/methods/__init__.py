"""The methods: algorithms that change an image until a classifier gives it other labels.

A method is a function `(models, problem, on_step) -> Solution`. `models` holds the classifier and
the generative networks, `problem` holds the image and the wanted labels, and `on_step` is a
progress callback. The `Solution` gives one image for each λ, a user's setting from 0 (stay close to
the image) to 1 (convince the classifier). `xaidiff.pipeline` poses the problems, and
`xaidiff.metrics` measures the results. Images are tensors on the -1..1 scale. Nothing here reads or
writes a file.

"The paper" is Vaeth et al., 2024, "Generative Example-Based Explanations" (arXiv:2410.20890).

The methods:

- `features` searches among named edits of a face, such as a smile or a beard.
- `editor` asks a network that was trained to edit an image toward a label in one pass.
- `diffusion` adds noise to the photo and denoises it with a diffusion model, guided by the
  classifier's gradient. It has three helper modules. `twin` is the sampler, which pairs each guided
  run with an unguided one to cancel the diffusion model's errors. `guidance` computes the gradient.
  `erasing` blanks out an object that speaks against the wanted label, so that the sampler can
  inpaint the gap.
- `paper` is the paper's own sampler, a guided diffusion from pure noise.
- `adversarial` follows the gradient in pixel space, with no regard for realism.

What they share:

- `problem` defines a method's input and output.
- `goal` holds the wanted labels as a tensor, and compares the classifier's output with them.
- `pruning` undoes the parts of an edit that the classifier ignores, and rounds to 8 bits.
- `noise` makes seeded random numbers and noise schedules.
"""
