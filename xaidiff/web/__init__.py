"""xaidiff's web page, and what lets a browser explain an image classifier without a server.

xaidiff explains a classifier by editing a photo until the classifier changes its answer. The
command `xaidiff site` writes a static web page, a "site", that does this in the visitor's browser.
The tensor arithmetic is not rewritten for the browser. Each step of it is traced from the Python
function into an ONNX graph, which ONNX Runtime Web runs. Only the loops around the steps, and the
reading and cropping of photos, are written a second time in JavaScript. Tests in `tests/golden/`
run the Python and the JavaScript on the same inputs, and check that they agree.

Python modules, from the top down:

- `files`: collects the files that a browser needs. The rest of xaidiff starts here.
- `graphs`: exports the graphs of one classifier and of the networks that explain it, and describes
  them to the JavaScript.
- `face_graphs`: exports the graphs that draw named edits, such as a smile, on a face.
- `config`: gathers Python's tuning constants for the JavaScript.
- `tracing`: turns one PyTorch function into one ONNX graph.
- `packages`: downloads ONNX Runtime Web and other JavaScript libraries from npm.
- `cache`: keeps the graphs and the libraries on disk between commands.

JavaScript folders:

- `page/`: the user interface, which is shared by the static pages and by xaidiff's Gradio app (the
  same page with a Python server behind it).
- `worker/`: the Web Worker that runs the graphs. `worker.js` is its entry point, and lists its
  scripts.
"""
