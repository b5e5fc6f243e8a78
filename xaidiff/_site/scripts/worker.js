// The worker's side of `_ui/static/local.js`: what `_ui/actions.py` and `jobs.py` do on a server.
import "./words.js";
import { C, configure, fail, fetched, load, startRuntime } from "./runtime.js";
import { drawnOnPhoto, faceIn, lockOf, placed, rendererOf } from "./face_photo.js";
import { editOf } from "./face_renderer.js";
import { frame, inputOf } from "./framing.js";
import { Goal } from "./goal.js";
import { decoded } from "./loading.js";
import { evidenceMap, saliency } from "./maps.js";
import { probabilities } from "./meter.js";
import { Mirror } from "./mirror.js";
import { Model } from "./model.js";
import { pasted } from "./pasting.js";
import { address, contained, encoded, resized, toImage, toTensor } from "./pixels.js";
import { cut, times } from "./region.js";
import { Search, goalOf } from "./search.js";

const PREVIEW = 1200; // pixels a side, at most
const running = new Map();
let site, mirror, slider, latest = {};

const modelOf = (name, signal) => (startRuntime(site.runtime), new Model(site.models[name], signal));

// The latest value of a kind is kept, since the next request is mostly about the same picture.
function kept(kind, key, work) {
  if (latest[kind]?.key !== key) latest[kind] = { key, value: work() };
  return latest[kind].value.catch((error) => (delete latest[kind], Promise.reject(error)));
}

function framedFor({ model, example, photo, file, align, face }) {
  const { path, faces } = file ? { path: photo } : site.models[model].examples[example];
  const asStored = site.models[model].framing.as_stored;
  const read = async () => Object.assign(await decoded(file ?? (await (await fetched(path)).blob()), file?.name, asStored), faces?.length && { faces });
  return kept("framed", JSON.stringify([model, path, align, face]), async () => frame(modelOf(model), await kept("photo", `${asStored} ${path}`, read), align, align ? face : 0));
}

async function maskFor({ painted, locked }) {
  if (!painted) return null;
  const bytes = Uint8Array.from(atob(painted.split(",")[1]), (letter) => letter.charCodeAt(0));
  const { data } = await decoded(new Blob([bytes]), "The painted region");
  const mask = new Float32Array(data.length / 4).map((_, i) => data[4 * i + 1] > 127 === locked);
  return mask.includes(1) ? mask : fail(locked ? "The whole picture is locked. Clear the painted region." : "The painted region is empty.");
}

// The same view at the other classifier's size, and the other way from what that one says of it.
async function opposed(name, { model, framed, request, problem }, signal) {
  const other = modelOf(name, signal), [height, width] = other.size, wanted = xdWords.parse(request.target, model.labels);
  const isSameSize = `${other.size}` === `${model.size}`, sharp = toImage(framed.large, model.large);
  const view = await frame(other, isSameSize ? framed.image : sharp, false, 0);
  view.large = inputOf(other, resized(sharp, ...other.large.toReversed()));
  const margins = await other.margins(view.x), signs = other.labels.map((label, index) => (Object.hasOwn(wanted, label) ? (margins[index] > 0 ? -1 : 1) : 0));
  const mask = problem.mask && toTensor(resized(toImage(problem.mask.map((free) => 2 * free - 1), model.size), width, height, "bilinear"), 1).map((value) => value > 0);
  return Search.of(other, view, new Goal(signs, true), request, mask, framed);
}

const previewOf = (photo) => (Math.max(photo.width, photo.height) > PREVIEW ? contained(photo, PREVIEW) : photo);

// Draws an edit on `shown`, which is the framed photo or a smaller copy of it.
async function withFeatures(model, framed, shown, edit, mask) {
  const face = await faceIn(model, framed), renderer = await rendererOf(model, framed.photo, face);
  const locking = await lockOf(model, mask, placed(framed.region, face).to_frame), scale = [shown.width / framed.photo.width, 0];
  const scaled = Object.fromEntries(Object.entries(face).map(([key, value]) => [key, times(value, scale)]));
  return drawnOnPhoto(renderer, shown, scaled, edit, locking);
}

const actions = {
  async start(given) {
    site = given;
    xdWords.use(site.words);
    configure(site.constants, (loading) => postMessage({ loading }));
  },

  async prepare(name) {
    // The editor's own graphs wait for a picture with no face, if the model can use features.
    const { graphs, usesFeatures } = modelOf(name), later = ["gradCam", "spread", "texture", "face.sources"];
    if (usesFeatures) later.push("edit", "changeMap", "trials", "prune", "pruneQuickly", "guess", "sharpen");
    await Promise.all(Object.keys(graphs).filter((each) => !later.includes(each)).map((each) => load(graphs[each])));
  },

  async slide(lam) {
    slider = lam;
  },

  async look(request, signal) {
    const model = modelOf(request.model, signal), { photo, x, region, faces, notes } = await framedFor(request);
    return {
      photo: await address(contained(photo, 440), "image/jpeg"),
      image: await address(toImage(x, model.size)),
      probabilities: probabilities(model, await model.margins(x)),
      faces: await Promise.all(faces.map((each) => address(cut(photo, each, [64, 64])))),
      size: model.size.toReversed(),
      isPhoto: Boolean(region),
      notes,
    };
  },

  async explain(request, signal, send) {
    if (!Number.isSafeInteger(request.seed) || request.seed < 0) fail(`The seed must be a whole number from 0, not ${request.seed}.`);
    const model = modelOf(request.model, signal), framed = await framedFor(request), left = new Set(site.lams);
    const search = await Search.of(model, framed, goalOf(model, request.target), request, await maskFor(request));
    const forming = async (kind, image) => send({ status: `${site.words.kinds[kind].title}…`, forming: { [kind]: await address(toImage(image, model.size)) } });
    const beside = request.compare && (await opposed(request.beside, search, signal));
    await forming("original", framed.x);
    // The λ that is nearest to the slider comes next.
    for (slider = request.lam; left.size; ) {
      const [lam] = [...left].sort((a, b) => Math.abs(a - slider) - Math.abs(b - slider));
      const result = await search.frame(lam, left.size === site.lams.length ? forming : undefined);
      left.delete(lam);
      send({ frame: result, status: left.size ? "Filling in the other λ…" : "Finishing…", fraction: 1 - (left.size + 1) / (site.lams.length + 1) });
      if (beside) send({ comparison: await beside.frame(lam) });
    }
    const maps = Object.entries(await saliency(model, search.meter.back, framed.x));
    send({ maps: Object.fromEntries(await Promise.all(maps.map(async ([name, values]) => [name, await address(await evidenceMap(model, values, framed.x))]))) });
    const { DEFAULT_LAM } = C.editing;
    for (const other of await search.alternatives(DEFAULT_LAM)) send({ alternative: await search.frame(DEFAULT_LAM, undefined, other) });
    send({ done: true });
  },

  // `edited` is the file of the counterfactual on show, and `why` says how it was found.
  async lay({ edited, why, whole, ...request }, signal) {
    const model = modelOf(request.model, signal), framed = await framedFor(request), z = toTensor(await decoded(edited), model.channels);
    const shown = whole ? framed.photo : previewOf(framed.photo);
    const result = why?.changes ? await withFeatures(model, framed, shown, editOf(why), await maskFor(request)) : await pasted(model, framed, z);
    if (whole) return encoded(result, "image/png");
    return Promise.all([shown, previewOf(result)].map((each) => address(each, "image/jpeg")));
  },

  mirror({ photo, isFirst, ...request }) {
    if (isFirst || mirror.model.name !== request.model) mirror = new Mirror(modelOf(request.model));
    return mirror.frame(photo, request);
  },
};

onmessage = async ({ data: { id, action, value } }) => {
  if (!action) return running.get(id)?.abort();
  running.set(id, new AbortController());
  try {
    postMessage({ id, result: await actions[action](value, running.get(id).signal, (message) => postMessage({ id, message })) });
  } catch (error) {
    postMessage({ id, error: error instanceof RangeError ? "This device ran out of memory. Try a smaller picture." : (error.message ?? `${error}`) });
  }
  running.delete(id);
};
