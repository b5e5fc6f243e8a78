// One model in the browser: a classifier, and the ONNX graphs that explain its decisions by editing
// a picture until the answer changes. It corresponds to `Models` in `xaidiff/models/on_device.py`,
// and the other scripts run every graph through it.
//
// `xaidiff/web/graphs.py` exports the graphs and writes the model's description. `ModelDescription`
// in `types.d.ts` explains the fields that are copied from that description. In short: `size` is
// the classifier's input size, `framing` says how a photo is cropped to it, and `largeSize` is the
// size that the page shows. The "editor" is a network that edits a picture toward a label.
// "Features" are named edits of a face, such as a smile. The "prior" is a diffusion model that
// scores how realistic a picture is (its "fidelity"), and the "fine prior" is a small denoiser for
// low noise. Pictures are flat tensors of (channels, height, width) with values from -1 to 1.
import { fail } from "./errors.js";
import { giveWay } from "./priority.js";
import { outputs, preferHelper, run, step } from "./runtime.js";

/**
 * A model, as used for one call from the web page. Once that call's signal has aborted, running a
 * graph throws an error.
 */
export class Model {
  /**
   * Whether its graphs wait while something urgent runs, such as redrawing for a dragged slider.
   */
  isInBackground = false;

  /** @type {WeakMap<Tensor, Tensor>} */
  #logOdds = new WeakMap();
  #description;
  #signal;

  /**
   * @param {ModelDescription} description
   * @param {AbortSignal} [signal]
   */
  constructor(description, signal) {
    this.#description = description;
    this.#signal = signal;
    this.name = description.name;
    this.graphs = description.graphs;
    this.labels = description.labels;
    // Whether the labels are independent yes-or-no answers, and not competing classes.
    this.multilabel = description.multilabel;
    this.framing = description.framing;
    this.size = description.framing.size;
    this.largeSize = description.largeSize;
    // The number of channels in the pictures that the graphs take.
    this.channels = description.channels;
    // Whether the classifier itself takes three channels.
    this.seesColour = description.seesColour;
    // The indices of the labels that the editor has learned.
    this.editorLabels = description.editorLabels;
    this.editorSize = description.editorSize;
    // Whether a photo with a face is edited by its features.
    this.usesFeatures = description.usesFeatures;
    // Whether this model has no prior of its own, and uses xaidiff's prior of faces.
    this.borrowsPriors = description.borrowsPriors;
    // A setting that is only recorded in a saved result. No diffusion runs in a browser.
    this.diffusionSteps = description.diffusionSteps;
    this.hasFinePrior = description.hasFinePrior;
    // Whether the prior was trained on too few pictures to be trusted.
    this.isPriorUndertrained = description.isPriorUndertrained;

    // `preferHelper` moves a graph to a second Web Worker. The search for an edit can then go on
    // while a picture's realism is scored.
    preferHelper(this.graphs.fidelity);
    if (this.usesFeatures) {
      // The live camera view finds the landmarks ("readFace") and the masks of the hair and the
      // person ("surroundings") in the next frame, while it draws on the present frame.
      preferHelper(this.graphs["face.readFace"]);
      preferHelper(this.graphs["face.surroundings"]);
    }
  }

  /** Waits until this model's next graph may run, and throws if the request was cancelled. */
  async #mayRun() {
    if (this.isInBackground) await giveWay();
    this.#signal?.throwIfAborted();
  }

  /**
   * Runs a graph of `xaidiff/web/graphs.py`, and resolves to its output.
   * @param {string} name
   * @param {GraphInput[]} inputs
   */
  async run(name, ...inputs) {
    await this.#mayRun();
    return run(this.graphs[name], ...inputs);
  }

  /**
   * Runs a graph of `xaidiff/web/face_graphs.py`, whose inputs and outputs go by name.
   * @template {string} Name
   * @param {Name} name
   * @param {object} inputs
   * @returns {Promise<StepResult<Name>>}
   */
  async step(name, inputs) {
    await this.#mayRun();
    return /** @type {StepResult<Name>} */ (await step(this.graphs[`face.${name}`], inputs));
  }

  /** @param {Tensor} x */
  async #classify(x) {
    if (!this.graphs.network) return this.run("logOdds", x);
    // A user's ONNX model runs as it is, between a graph that prepares its input and one that
    // converts its scores to log-odds. `output` names the file's output that has the scores.
    await this.#mayRun();
    const [batch] = Object.values(await outputs(this.graphs.prepare, [x]));
    const results = await outputs(this.graphs.network, [batch]);
    const scores = results[this.#description.output ?? ""] ?? Object.values(results)[0];
    // If the file fixes a batch size, every row has the same picture.
    const [firstRow] = splitBatch(scores.data, scores.data.length / batch.dims[0]);
    return this.run("readScores", firstRow);
  }

  /**
   * Resolves to the classifier's log-odds of each label.
   * @param {Tensor} x
   */
  async logOdds(x) {
    const logOdds = this.#logOdds.get(x) ?? (await this.#classify(x));
    if (logOdds.some(Number.isNaN)) fail("The classifier returned NaN or infinity.");
    this.#logOdds.set(x, logOdds);
    return logOdds;
  }

  /**
   * Returns the log-odds that real pictures with the wanted labels (the goal) typically get, for
   * the label where those are lowest. The goal's `named` lists the indices of its labels, and
   * `signs` is +1 where it wants a yes and -1 where it wants a no.
   * @param {import("./goal.js").Goal} goal
   */
  typicalLogOdds({ named, signs }) {
    const { typicalLogOdds } = this.#description;
    const ofYes = typicalLogOdds.slice(0, signs.length);
    const ofNo = typicalLogOdds.slice(signs.length);
    return Math.min(...named.map((label) => (signs[label] > 0 ? ofYes[label] : ofNo[label])));
  }
}

/**
 * Splits a batch into its rows.
 * @param {Tensor} batch
 * @param {number} length Of one row.
 */
export function splitBatch(batch, length) {
  return Array.from({ length: batch.length / length }, (_, row) =>
    batch.subarray(row * length, (row + 1) * length),
  );
}
