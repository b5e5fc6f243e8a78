// Runs ONNX files, "graphs", with ONNX Runtime Web, and decides where each one runs: in this Web
// Worker, in a second one (the "helper", `helper.js`), or on the GPU. The runtime and each graph
// are downloaded at their first use, and kept.
//
// A `Graph` is a file's path and size, and `xaidiff/web/tracing.py` writes the files. Tensors are
// plain Float32Arrays, since each graph has fixed shapes. A `Session` is a graph that is loaded and
// ready to run. `model.js` is the main caller.
//
// `downloadPacked` fetches a gzipped file and unpacks it. `once(key, work)` calls `work` only the
// first time that it gets a key, and returns the same promise after that, unless the work failed.
import { useConfig } from "./config.js";
import { downloadPacked, listenToDownloads, unlessStalled, urlOf } from "./downloading.js";
import { memoiser } from "./memoiser.js";
import { importRuntime, inTurn, openSession } from "./sessions.js";

const LONGEST_BURST = 30; // milliseconds of work, after which the worker reads its messages
const TIMED_RUNS = 3; // on the CPU and on the GPU, to choose between them

const once = memoiser();

/** The paths of the graphs that the second worker runs. @type {Set<string>} */
const forHelper = new Set();

/** The GPU sessions that replace CPU ones, by path. @type {Map<string, Session>} */
const onGpu = new Map();

let runtimeSize = 0;
let burstStart = 0;

/**
 * Stores the thresholds and step counts that this worker shares with the xaidiff Python package,
 * and a listener for the downloads' progress.
 * @param {Partial<Config>} config
 * @param {(progress: Progress) => void} [onProgress] It is told how the downloads go.
 */
export function configure(config, onProgress) {
  useConfig(config);
  listenToDownloads(onProgress);
}

/** Resolves to ONNX Runtime's WebAssembly build. */
function cpuRuntime() {
  return once("cpu", () => importRuntime("cpu", downloadPacked("runtime/cpu.bin", runtimeSize)));
}

/**
 * Begins to download the runtime.
 * @param {number} size Its bytes, for the progress.
 */
export function startRuntime(size) {
  runtimeSize = size;
  cpuRuntime().catch(() => {}); // the first graph that needs it tries again, and gets the error
}

/** Resolves to a function that sends `helper.js` a message, and resolves to its answer. */
async function startHelper() {
  const binary = (await cpuRuntime()).env.wasm.wasmBinary;
  const path = "runtime/helper.js";
  const worker = new Worker(urlOf(path), { type: "module" });

  /** @type {(message: HelperMessage) => Promise<Outputs>} */
  const ask = (message) =>
    new Promise((resolve, reject) => {
      const { port1, port2 } = new MessageChannel();
      port1.onmessage = ({ data: { result, error } }) => {
        port1.close();
        if (error) reject(new Error(error));
        else resolve(result);
      };
      worker.onerror = (event) => {
        event.preventDefault(); // the page would take it for a failure of this worker
        reject(new Error("The second worker failed."));
      };
      worker.postMessage(message, [port2]);
    });

  try {
    await unlessStalled(path, ask({ binary }));
  } catch (error) {
    worker.terminate();
    throw error;
  }
  return ask;
}

/**
 * Sends a graph to the second worker, and resolves to a session that runs it there.
 * @param {string} path
 * @param {Promise<Uint8Array>} download
 * @returns {Promise<Session>}
 */
async function openInHelper(path, download) {
  const [ask, bytes] = await Promise.all([once("helper", startHelper), download]);
  await ask({ path, bytes });
  return { run: (inputs) => ask({ path, inputs }) };
}

/**
 * Lets a second worker run this graph, if one can be started. Unlike WebAssembly threads, a worker
 * does not need the server's headers for cross-origin isolation.
 * @param {Graph} graph
 */
export function preferHelper([path]) {
  if (navigator.hardwareConcurrency > 1) forHelper.add(path);
}

/**
 * Resolves to a graph's session. The graph is downloaded at its first use.
 * @param {Graph} graph
 * @returns {Promise<Session>}
 */
export async function load([path, size]) {
  function open() {
    const runtime = cpuRuntime();
    const download = downloadPacked(path, size);
    const openHere = () => openSession(runtime, download);
    if (!forHelper.has(path)) return openHere();
    // If the second worker fails, the graph runs in this one.
    return Promise.all([runtime, openInHelper(path, download)]).then(
      ([, session]) => session,
      openHere,
    );
  }
  return onGpu.get(path) ?? once(path, open);
}

/**
 * Yields to the event loop, so that the worker can receive the page's messages. Awaiting promises
 * alone never lets a message through.
 */
async function readMessages() {
  const { port1, port2 } = new MessageChannel();
  await new Promise((resolve) => {
    port1.onmessage = resolve;
    port2.postMessage(0);
  });
  port1.close();
  burstStart = performance.now();
}

/**
 * Resolves to all of a graph's outputs.
 * @param {Graph} graph
 * @param {GraphInputs} inputs
 */
export async function outputs(graph, inputs) {
  if (performance.now() - burstStart > LONGEST_BURST) await readMessages();
  return (await load(graph)).run(inputs);
}

/** @param {Outputs} all */
const firstOf = (all) => Object.values(all)[0].data;

/**
 * Resolves to a graph's first output. The inputs are in the order of the arguments of the Python
 * function that the graph was exported from.
 * @param {Graph} graph
 * @param {GraphInput[]} inputs
 */
export const run = async (graph, ...inputs) => firstOf(await outputs(graph, inputs));

/**
 * Runs a graph whose inputs and outputs have names, as `export_named_graph` in `tracing.py` writes
 * it. `inputs` has a field for each argument of the Python function that was exported.
 * @param {Graph} graph
 * @param {object} inputs
 * @returns {Promise<Tensor | Fields>} One tensor, or an object of them, as in Python.
 */
export async function step(graph, inputs) {
  const all = await outputs(graph, inputs);
  // The outputs are named "result", or "result.FIELD".
  const fields = Object.entries(all).map(([name, { data }]) => [name.split(".")[1], data]);
  const hasFields = Boolean(fields[0][0]);
  return hasFields ? Object.fromEntries(fields) : firstOf(all);
}

/**
 * Returns a session that runs on the GPU until a run fails, and on the CPU from then on.
 * @param {Session} gpu
 * @param {Session} cpu
 * @returns {Session}
 */
function withFallback(gpu, cpu) {
  let active = gpu;
  return {
    run: (inputs) =>
      active.run(inputs).catch((error) => {
        if (active === cpu) throw error;
        active = cpu;
        return cpu.run(inputs);
      }),
  };
}

async function hasUsableGpu() {
  // In Safari, and so in any browser on an iPhone, the runtime's WebGPU build can kill the tab.
  const { userAgent } = navigator;
  if (/AppleWebKit/.test(userAgent) && !/Chrome\//.test(userAgent)) return false;
  const adapter = await /** @type {any} */ (navigator).gpu?.requestAdapter();
  return Boolean(adapter) && !adapter.info?.isFallbackAdapter;
}

/**
 * Runs a session a few times. Resolves to its `result`, and its best `time` in milliseconds.
 * @param {Session} session
 * @param {GraphInput[]} inputs
 */
async function timeRuns(session, inputs) {
  let time = Infinity;
  let result = new Float32Array();
  for (let trial = 0; trial < TIMED_RUNS; trial++) {
    // Runs are queued. The clock starts once the earlier ones have ended.
    const start = await inTurn(() => performance.now());
    result = firstOf(await session.run(inputs));
    time = Math.min(time, performance.now() - start);
  }
  return { result, time };
}

/**
 * Moves a graph to WebGPU, if it is quicker there and its output, a picture, is the same.
 * @param {Graph} graph
 * @param {GraphInput[]} inputs
 */
export async function tryGpu(graph, inputs) {
  if (!(await hasUsableGpu())) return;
  const [path] = graph;
  const cpu = await load(graph);
  const runtime = once("gpu", () => importRuntime("gpu", downloadPacked("runtime/gpu.bin")));
  const gpu = await openSession(runtime, downloadPacked(path), "webgpu");

  const onCpu = await timeRuns(cpu, inputs);
  const onWebGpu = await timeRuns(gpu, inputs);
  const agree = onCpu.result.every(
    (value, index) => Math.abs(value - onWebGpu.result[index]) < 1 / 255,
  );
  if (agree && onWebGpu.time < onCpu.time) onGpu.set(path, withFallback(gpu, cpu));
  else await gpu.session?.release();
  return { agree, times: [onCpu.time, onWebGpu.time] };
}
