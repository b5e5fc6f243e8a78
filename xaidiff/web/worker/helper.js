// A second Web Worker, which runs some ONNX graphs in parallel with the main one. That uses another
// core even where the server's headers do not allow WebAssembly threads.
//
// `runtime.js` starts it, and sends three kinds of message, each with a port for the answer: ONNX
// Runtime's WebAssembly (`binary`), once; a graph's file (`bytes`), once for each graph; and
// `inputs` to run a graph on. Python has no counterpart of this file.
import { fail, messageOf } from "./errors.js";
import { importRuntime, openSession } from "./sessions.js";

/** @type {Map<string, Session>} */
const sessions = new Map();

/** @type {Ort} */
let runtime;

/**
 * Does what a message asks. Resolves to a graph's outputs, or to no outputs if none has run.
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
