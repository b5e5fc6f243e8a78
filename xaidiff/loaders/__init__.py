"""Opening users' classifiers, whatever form they come in.

`xaidiff.Classifier`, the wrapper through which xaidiff runs any user's model, calls this package.

Finding a network, and the arguments that describe it:

- `model_file` opens a TorchScript, `torch.export` or ONNX file, and `torch_files` reads the first
  two of those.
- `pretrained` loads a timm, transformers or torchvision model by name, and `processors` works out
  its preprocessing.
- `zero_shot` makes a classifier from labels in words, with a SigLIP or CLIP model. `hub_models` has
  the steps that it shares with `pretrained`.
- `unreadable` recognises the formats that xaidiff does not read, and says how to convert them.
- `description` validates labels, size and normalisation, and merges the values in a model's own
  metadata with those that the user passes.

Running it, always as a `torch.nn.Module`:

- `graph` stores a PyTorch network as a list of tensor operations, and replays that.
- `onnx_network` runs an ONNX file, and `function` runs a Python function of pixels.
- `freezing` copies a network and freezes its weights, so that the user's original is not changed.
- `fast_linear` speeds up a transformer on a CPU.
- `inputs` checks the images with which other libraries call a classifier.
- `outputs` finds the logits or probabilities in what a network returns, and turns them into
  log-odds.
"""
