// The second worker of `runtime.js`. It is sent the runtime, then graphs, and then their inputs.
import { fail, messageOf } from "./errors.js";
import { importRuntime, openSession } from "./sessions.js";

/** @type {Map<string, Session>} */
const sessions = new Map();

/** @type {Ort} */
let runtime;

/**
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
