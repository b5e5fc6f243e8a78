"""The explainer in a web browser: the page, and what lets a browser run the models by itself.

`xaidiff site` writes a static web page, a "site", that explains the visitor's photos with no
server. The tensor arithmetic is not rewritten for that. Each step of it is traced from the Python
function into an ONNX graph, which ONNX Runtime Web runs. Only the loops around the steps, and the
reading and cropping of photos, are written a second time in JavaScript. The cases in
`tests/golden/` check that the two versions agree.

Python modules, from the top down:

- `files`: collects the files that a browser needs. The rest of xaidiff starts here.
- `graphs`: exports the graphs of one model, and describes the model to the JavaScript.
- `face_graphs`: exports the graphs that draw named edits, such as a smile, on a face.
- `config`: gathers Python's tuning constants for the JavaScript.
- `tracing`: turns one PyTorch function into one ONNX graph.
- `packages`: downloads ONNX Runtime Web and other JavaScript libraries from npm.
- `cache`: keeps the graphs and the libraries on disk between commands.

JavaScript folders:

- `page/`: the user interface, which the Gradio app and the static pages share.
- `worker/`: the Web Worker that runs the graphs. `worker.js` is its entry, and maps its scripts.
"""
