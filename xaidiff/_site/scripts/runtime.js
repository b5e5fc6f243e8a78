// Running a site's graphs. Tensors are plain Float32Arrays: each graph knows its own shapes.
const ROOT = new URL("..", import.meta.url);
const BREATH = 30; // milliseconds of work, after which the worker reads its messages
const sessions = new Map(), aside = new Set();
const loading = { done: 0, total: 0 };
let cpu, helper, onLoading, queue = Promise.resolve(), breathed = 0;

// Python's numbers, as `C.module.NAME`. One that Python has dropped is an error, and never NaN.
export const C = {};
export function configure(constants, listener) {
  const strict = { get: (numbers, name) => numbers[name] ?? fail(`Python has no constant ${name}.`) };
  for (const [module, numbers] of Object.entries(constants)) C[module] = new Proxy(numbers, strict);
  onLoading = listener;
}

export function fail(message) {
  throw new Error(message);
}

export async function fetched(path) {
  const response = await fetch(new URL(path, ROOT)).catch(() => null);
  return response?.ok ? response : fail(`${path} could not be loaded. Check the connection, and try again.`);
}

async function unpacked([path, size], counted = true) {
  let left = size;
  const count = (bytes, more = 0) => {
    if (!counted) return;
    [left, loading.done, loading.total] = [left - bytes, loading.done + bytes, loading.total + more];
    onLoading({ ...loading });
    if (loading.done === loading.total) loading.done = loading.total = 0;
  };
  const counter = new TransformStream({ transform: (chunk, out) => (count(Math.min(left, chunk.length)), out.enqueue(chunk)) });
  count(0, size);
  try {
    const stream = (await fetched(path)).body.pipeThrough(counter).pipeThrough(new DecompressionStream("gzip"));
    return new Uint8Array(await new Response(stream).arrayBuffer());
  } finally {
    count(left);
  }
}

// It uses threads by itself, where the server's headers allow them.
export async function started(kind, download) {
  const [ort, binary] = await Promise.all([import(new URL(`runtime/${kind}.js`, ROOT)), download]);
  ort.env.wasm.wasmBinary = binary;
  return ort;
}

export function startRuntime(size) {
  cpu ??= started("cpu", unpacked(["runtime/cpu.bin", size])).catch((error) => ((cpu = null), Promise.reject(error)));
}

// The runtime does one thing at a time.
function inTurn(work) {
  const result = queue.then(work);
  queue = result.catch(() => {});
  return result;
}

export async function opened(runtime, download, provider = "wasm") {
  const [ort, bytes] = await Promise.all([runtime, download]);
  const options = { executionProviders: [provider], logSeverityLevel: 4 };
  const session = await inTurn(() => ort.InferenceSession.create(bytes, options)).catch((error) =>
    fail(`This browser cannot run the model: ${error.message ?? error}`),
  );
  const runOnce = provider === "webgpu" ? untilLost(await ort.env.webgpu.device, session) : (feeds) => session.run(feeds);
  return { session, run: (inputs) => inTurn(() => runOnce(feedsOf(ort, session, inputs))) };
}

// A run on a lost device may never end, and would hold up all others. This makes it fail instead.
function untilLost(device, session) {
  let isLost = false, stopWaiting = () => {};
  device.lost.then(() => {
    isLost = true;
    stopWaiting();
  });
  return (feeds) =>
    new Promise((resolve, reject) => {
      stopWaiting = () => reject(new Error("The GPU was lost."));
      if (isLost) stopWaiting();
      else session.run(feeds).then(resolve, reject);
    });
}

// Resolves to a function that sends `helper.js` a message, and returns its answer.
async function startedHelper() {
  const worker = new Worker(new URL("runtime/helper.js", ROOT), { type: "module" });
  const ask = (message) =>
    new Promise((resolve, reject) => {
      const { port1, port2 } = new MessageChannel();
      port1.onmessage = ({ data: { result, error } }) => (port1.close(), error ? reject(new Error(error)) : resolve(result));
      worker.onerror = reject;
      worker.postMessage(message, [port2]);
    });
  await ask({ binary: (await cpu).env.wasm.wasmBinary });
  return ask;
}

async function openedAside(path, download) {
  const [ask, bytes] = await Promise.all([(helper ??= startedHelper()), download]);
  await ask({ path, bytes });
  return { run: (inputs) => ask({ path, inputs }) };
}

// A second worker will run this graph, if it can be started. Unlike threads, that needs no headers.
export function setAside([path]) {
  if (navigator.hardwareConcurrency > 1) aside.add(path);
}

export function load(graph) {
  const [path] = graph;
  if (!sessions.has(path)) {
    const runtime = cpu, download = unpacked(graph), here = () => opened(runtime, download);
    sessions.set(path, aside.has(path) ? openedAside(path, download).catch(here) : here());
  }
  return sessions.get(path).catch((error) => (sessions.delete(path), Promise.reject(error)));
}

function breath() {
  const { port1, port2 } = new MessageChannel();
  return new Promise((resolve) => ((port1.onmessage = resolve), port2.postMessage(0))).then(() => {
    port1.close();
    breathed = performance.now();
  });
}

// The field of an object that a name such as "face.points" stands for.
function fieldOf(object, name) {
  const value = name.split(".").reduce((part, key) => part?.[key], object) ?? fail(`A graph lacks its input ${name}.`);
  return typeof value === "number" || typeof value === "boolean" ? [value] : value;
}

function feedsOf(ort, session, inputs) {
  const feeds = session.inputMetadata.map(({ name, shape }, index) => {
    const given = Array.isArray(inputs) ? inputs[index] : fieldOf(inputs, name);
    const { data, dims } = given.dims ? given : { data: given, dims: shape };
    return [name, new ort.Tensor(data instanceof Float32Array ? data : Float32Array.from(data), dims)];
  });
  return Object.fromEntries(feeds);
}

// The outputs by name, each with its `data` and `dims`. The inputs are in Python's order.
export const outputs = (graph, ...inputs) => outputsFor(graph, inputs);

async function outputsFor(graph, inputs) {
  if (performance.now() - breathed > BREATH) await breath();
  return (await load(graph)).run(inputs);
}

// Runs a graph of `exported_step`. It takes and gives objects with the fields that Python has.
export async function step(graph, inputs) {
  const found = Object.entries(await outputsFor(graph, inputs));
  const fields = found.map(([name, { data }]) => [name.split(".")[1], data]);
  return fields[0][0] ? Object.fromEntries(fields) : fields[0][1];
}

export const run = async (graph, ...inputs) => Object.values(await outputs(graph, ...inputs))[0].data;

// The GPU's session, which gives way to the CPU's for good once it fails or its device is lost.
function withFallback(gpu, cpu) {
  let active = gpu;
  const run = (inputs) =>
    active.run(inputs).catch((error) => {
      if (active === cpu) throw error;
      active = cpu;
      return cpu.run(inputs);
    });
  return { run };
}

// Moves a graph to WebGPU, if that gives the same picture in less time.
export async function tryGpu(graph, inputs) {
  // In Safari, and so in any browser on an iPhone, the runtime's WebGPU build can kill the tab.
  const isWebKit = /AppleWebKit/.test(navigator.userAgent) && !/Chrome\//.test(navigator.userAgent);
  const adapter = !isWebKit && (await navigator.gpu?.requestAdapter());
  if (!adapter || adapter.info?.isFallbackAdapter) return;
  tryGpu.runtime ??= started("gpu", unpacked(["runtime/gpu.bin"], false));
  const both = [await load(graph), await opened(tryGpu.runtime, unpacked(graph, false), "webgpu")];
  const times = [Infinity, Infinity], results = [];
  for (const side of [0, 1, 0, 1, 0, 1]) {
    await queue;
    const start = performance.now();
    results[side] = Object.values(await both[side].run(inputs))[0].data;
    times[side] = Math.min(times[side], performance.now() - start);
  }
  const agree = results[0].every((value, index) => Math.abs(value - results[1][index]) < 1 / 255);
  if (agree && times[1] < times[0]) sessions.set(graph[0], Promise.resolve(withFallback(both[1], both[0])));
  else await both[1].session.release();
  return { agree, times };
}
