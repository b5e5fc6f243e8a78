// "Try it yourself", as in `app/playground.py`: draws a face's features, and asks the classifier.
import { config } from "./constants.js";
import { fail } from "./errors.js";
import { FaceView } from "./face_view.js";
import { memory } from "./memory.js";
import { toImage } from "./pixels.js";
import { framedFor, maskFor, modelOf, pictureKey } from "./requests.js";

// Reading a face takes longer than drawing on it.
const latestView = memory(1);

/** @param {PageRequest} request */
function viewFor(request) {
  const key = JSON.stringify([pictureKey(request), request.painted, request.locked]);
  return latestView(key, async () => {
    const model = modelOf(request.model);
    const view = await FaceView.of(model, await framedFor(request), await maskFor(request));
    return view ?? fail("No face was found in this picture, so it has no features to drag.");
  });
}

/**
 * Resolves to each feature's lowest and highest amount, for this face.
 * @param {PageRequest} request
 */
export async function limits(request) {
  const pairs = await (await viewFor(request)).limits();
  return { limits: Object.fromEntries(config.features.NAMES.map((name, i) => [name, pairs[i]])) };
}

/**
 * @param {Amounts} amounts
 * @param {number} style
 * @returns {Edit}
 */
function checkedEdit(amounts, style) {
  const { NAMES } = config.features;
  for (const [name, amount] of Object.entries(amounts)) {
    if (!NAMES.includes(name)) {
      fail(`Unknown feature '${name}'. The features are: ${NAMES.join(", ")}.`);
    }
    if (!Number.isFinite(amount)) fail(`${name} takes a number, not ${amount}.`);
  }
  return { amounts: NAMES.map((name) => amounts[name] ?? 0), style };
}

/**
 * Resolves to the classifier's log-odds for each of the edits, and to the last one's picture.
 * With `isQuick`, the log-odds are near to those that an explanation would measure, but not equal.
 * @param {PageRequest & {edits: Amounts[], style: number, isQuick: boolean}} request
 * @param {AbortSignal} signal
 */
export async function draw({ edits, style, isQuick, ...request }, signal) {
  if (!Array.isArray(edits) || !edits.length) fail("Send at least one edit.");
  if (!Number.isInteger(style) || style < 0 || style >= config.general.face_styles) {
    fail(`There is no style ${style}.`);
  }
  const checked = edits.map((amounts) => checkedEdit(amounts, style));
  const view = await viewFor(request);
  const { model } = view;
  const logOdds = [];
  let shown = view.pictures.large;
  for (const edit of checked) {
    signal.throwIfAborted();
    const { sharp, picture } = await view.render(edit, isQuick);
    logOdds.push([...(await model.margins(picture))]);
    shown = sharp;
  }
  return { logOdds, picture: toImage(shown, model.large) };
}
