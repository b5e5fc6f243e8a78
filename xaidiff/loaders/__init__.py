"""Opening users' classifiers, whatever form they come in. `xaidiff.Classifier` calls this package.

Finding a network, and the arguments that describe it:

- `model_file` opens a TorchScript, `torch.export` or ONNX file, and `torch_files` reads the first
  two of those.
- `pretrained` loads a timm, transformers or torchvision model by name, and `processors` works out
  its preprocessing.
- `unreadable` recognises the formats that xaidiff does not read, and says how to convert them.
- `description` validates labels, size and normalisation, and merges what a model states about
  itself with what its user says.

Running it, always as a `torch.nn.Module`:

- `graph` stores a PyTorch network as a list of tensor operations, and replays that.
- `onnx_network` runs an ONNX file, and `function` runs a Python function of pixels.
- `freezing` makes xaidiff's own copies of a network.
- `outputs` finds the scores in what a network returns, and turns them into log-odds.
"""
