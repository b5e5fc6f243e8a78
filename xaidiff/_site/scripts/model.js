// One model at work on one request. Once the signal aborts, its next graph throws.
import { fail, outputs, run, setAside, step } from "./runtime.js";

export class Model {
  #margins = new WeakMap();

  constructor(description, signal) {
    Object.assign(this, description, { signal, size: description.framing.size });
    setAside(this.graphs.fidelity); // nothing else waits for it
    // The mirror reads the next frame's face while it draws this one's.
    if (this.usesFeatures) for (const name of ["face.readFace", "face.surroundings"]) setAside(this.graphs[name]);
  }

  run(name, ...inputs) {
    this.signal?.throwIfAborted();
    return run(this.graphs[name], ...inputs);
  }

  // A step of the face model.
  step(name, inputs) {
    this.signal?.throwIfAborted();
    return step(this.graphs[`face.${name}`], inputs);
  }

  async #classify(x) {
    if (!this.graphs.network) return this.run("margins", x);
    const [input] = Object.values(await outputs(this.graphs.prepare, x));
    const all = await outputs(this.graphs.network, input), { data } = all[this.output] ?? Object.values(all)[0];
    return this.run("read", data.subarray(0, data.length / input.dims[0]));
  }

  async margins(x) {
    if (!this.#margins.has(x)) this.#margins.set(x, await this.#classify(x));
    return this.#margins.get(x).some(Number.isNaN) ? fail("The classifier returned NaN or infinity.") : this.#margins.get(x);
  }

  typicalFor({ named, signs }) {
    return Math.min(...named.map((label) => this.typical[label + (signs[label] < 0) * signs.length]));
  }
}

export const rows = (batch, length) => Array.from({ length: batch.length / length }, (_, row) => batch.subarray(row * length, (row + 1) * length));
