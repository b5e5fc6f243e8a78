// The only script that calls ONNX Runtime Web, which runs our neural networks' ONNX files
// ("graphs"). A session is a graph that is ready to run. `runtime.js` (in the main Web Worker) and
// `helper.js` (a second worker) open sessions here.
//
// The other scripts pass a graph's inputs as plain arrays: either in a list, in the graph's order,
// or as the fields of an object. Each graph has fixed shapes (see `xaidiff/web/tracing.py`), so
// this file can wrap the arrays in the runtime's tensors.
import { importScript } from "./downloading.js";
import { fail, messageOf } from "./errors.js";

/** @type {Promise<unknown>} */
let queue = Promise.resolve();

/**
 * Queues `work`, and runs it after all earlier work has ended, since the runtime does one thing at
 * a time.
 * @template T
 * @param {() => T | Promise<T>} work
 * @returns {Promise<T>}
 */
export function inTurn(work) {
  const result = queue.then(work);
  queue = result.catch(() => {});
  return result;
}

/**
 * Resolves to the module of ONNX Runtime (`Ort`), in its build for the CPU or for the GPU. It uses
 * threads if the server sends the headers for cross-origin isolation.
 * @param {"cpu" | "gpu"} build
 * @param {Uint8Array | Promise<Uint8Array>} binary Its WebAssembly.
 * @returns {Promise<Ort>}
 */
export async function importRuntime(build, binary) {
  const [ort, bytes] = await Promise.all([importScript(`runtime/${build}.js`), binary]);
  ort.env.wasm.wasmBinary = bytes;
  return ort;
}

/**
 * Resolves to a session for a graph's file, on the CPU ("wasm") or on the GPU.
 * @param {Ort | Promise<Ort>} runtime
 * @param {Uint8Array | Promise<Uint8Array>} graph
 * @param {"wasm" | "webgpu"} provider
 * @returns {Promise<Session>}
 */
export async function openSession(runtime, graph, provider = "wasm") {
  const [ort, bytes] = await Promise.all([runtime, graph]);
  const options = { executionProviders: [provider], logSeverityLevel: 4 };
  const session = await inTurn(() => ort.InferenceSession.create(bytes, options)).catch((error) =>
    fail(`This browser cannot run the model: ${messageOf(error)}`),
  );
  /** @type {(feeds: object) => Promise<Outputs>} */
  let runOnce = (feeds) => session.run(feeds);
  if (provider === "webgpu") runOnce = untilLost(await ort.env.webgpu.device, runOnce);
  return { session, run: (inputs) => inTurn(() => runOnce(feedsOf(ort, session, inputs))) };
}

/**
 * Makes runs fail once the GPU is lost. A run on a lost GPU might never end, and would block the
 * queue.
 * @param {{lost: Promise<unknown>}} device
 * @param {(feeds: object) => Promise<Outputs>} runOnce
 * @returns {typeof runOnce}
 */
function untilLost(device, runOnce) {
  let isLost = false;
  let stopWaiting = () => {};
  device.lost.then(() => {
    isLost = true;
    stopWaiting();
  });
  return (feeds) =>
    new Promise((resolve, reject) => {
      stopWaiting = () => reject(new Error("The GPU was lost."));
      if (isLost) stopWaiting();
      else runOnce(feeds).then(resolve, reject);
    });
}

/**
 * Returns the field of an object that a name such as "face.points" stands for.
 * @param {object} object
 * @param {string} name
 * @returns {GraphInput}
 */
function fieldOf(object, name) {
  /** @type {any} */
  let value = object;
  for (const key of name.split(".")) value = value?.[key];
  if (typeof value === "number" || typeof value === "boolean") return [Number(value)];
  return value ?? fail(`A graph lacks its input ${name}.`);
}

/**
 * Returns the runtime's own tensors, by the names of the graph's inputs.
 * @param {Ort} ort
 * @param {OrtSession} session
 * @param {GraphInputs} inputs
 */
function feedsOf(ort, session, inputs) {
  const feeds = session.inputMetadata.map(({ name, shape }, index) => {
    const input = Array.isArray(inputs) ? inputs[index] : fieldOf(inputs, name);
    // An input may bring its own shape (`dims`). Otherwise it gets the shape that the graph
    // declares.
    const { data, dims } = input.dims ? input : { data: input, dims: shape };
    const values = data instanceof Float32Array ? data : Float32Array.from(data);
    return [name, new ort.Tensor(values, dims)];
  });
  return Object.fromEntries(feeds);
}
