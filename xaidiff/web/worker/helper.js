// A second Web Worker that runs some ONNX files ("graphs") in parallel with the main one. The main
// worker explains an image classifier in the browser. Having two workers uses another core even
// where WebAssembly threads are not allowed, because the server does not send the headers for
// cross-origin isolation.
//
// `runtime.js` starts it, and sends three kinds of message, each with a port for the answer: ONNX
// Runtime's WebAssembly (`binary`), once; a graph's file (`bytes`), once for each graph; and
// `inputs` to run a graph on. The project's Python package has no counterpart of this file.
import { fail, messageOf } from "./errors.js";
import { importRuntime, openSession } from "./sessions.js";

/** The graphs that are ready to run, by their file's path. @type {Map<string, Session>} */
const sessions = new Map();

/** ONNX Runtime's module. @type {Ort} */
let runtime;

/**
 * Does what a message asks. Resolves to the graph's outputs if the message runs a graph, and
 * otherwise to an empty object.
 * @param {HelperMessage} message
 * @returns {Promise<Outputs>}
 */
async function answer(message) {
  if ("binary" in message) {
    runtime = await importRuntime("cpu", message.binary);
    return {};
  }
  if ("bytes" in message) {
    sessions.set(message.path, await openSession(runtime, message.bytes));
    return {};
  }
  const session = sessions.get(message.path) ?? fail(`${message.path} has not been sent.`);
  const outputs = Object.entries(await session.run(message.inputs));
  // The runtime's own tensors cannot be sent to another worker.
  return Object.fromEntries(outputs.map(([name, { data, dims }]) => [name, { data, dims }]));
}

onmessage = async ({ data, ports: [port] }) => {
  try {
    port.postMessage({ result: await answer(data) });
  } catch (error) {
    port.postMessage({ error: messageOf(error) });
  }
};
