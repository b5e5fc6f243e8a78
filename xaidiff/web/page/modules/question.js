// The web page explains an image classifier by editing a picture until the answer changes. These
// are the two controls with which the visitor asks for such an edit:
// - The target, which is what the classifier should say afterwards, such as "smiling=yes". The
//   session's `offers` are the possible targets. They appear as chips, which are small buttons, or
//   as a list if there are many.
// - The slider for λ. λ (`lam`) runs from 0 (stay close to the picture) to 1 (convince the
//   classifier).
//
// `page.js` calls `mountQuestion` once. The `Session` holds the page's state, and calls its
// subscribers whenever that changes. Its `seen` is null until the picture has been classified, and
// `isMirroring` is true in the live camera view. Its `request` has the visitor's settings, and its
// `model` describes the classifier. `model.several` is true if the labels are independent yes/no
// questions, and then the visitor may combine targets.

// `one` finds an element by its selector. `make("tag.class", attributes, ...children)` creates an
// element. `fill(element, values, build)` rebuilds an element's content, but only if `values` have
// changed.
import { fill, inputsIn, make, one, setText } from "./dom.js";
// `labelOf` gives a target's label: "smiling" for "smiling=yes". `textOf` puts targets into words.
import { labelOf, textOf } from "./targets.js";
/** @import { Session } from "./session.js" */

const MOST_CHIPS = 10; // more targets than this go into a list

/**
 * Returns the offers in an order that does not change from picture to picture.
 * @param {ModelEntry} model
 * @param {string[]} offers
 */
function inOrder(model, offers) {
  if (!model.several) return offers.toSorted((a, b) => a.localeCompare(b, "en", { numeric: true }));
  /** @param {string} value */
  const place = (value) => model.labels.indexOf(labelOf(model, value));
  return offers.toSorted((a, b) => place(a) - place(b));
}

/**
 * Returns the inputs for these targets. `takesSeveral` lets more than one be chosen.
 * @param {ModelEntry} model
 * @param {string[]} offers
 * @param {boolean} takesSeveral
 */
function choices(model, offers, takesSeveral) {
  if (offers.length > MOST_CHIPS) {
    const options = offers.map((value) => make("option", { value }, textOf(model, [value])));
    return make("select", { multiple: takesSeveral, "aria-label": "Target" }, options);
  }
  const type = takesSeveral ? "checkbox" : "radio";
  return offers.map((value) => {
    const input = make("input", { type, name: "target", value });
    return make("label.xd-chip", {}, input, textOf(model, [value]));
  });
}

/**
 * Centres a chip in its row. On a phone the row scrolls sideways, and could hide the chosen one.
 * @param {HTMLElement} row
 * @param {HTMLElement | null | undefined} chip
 */
function scrollToChip(row, chip) {
  if (!chip) return;
  row.scrollLeft = chip.offsetLeft - row.offsetLeft - (row.clientWidth - chip.clientWidth) / 2;
}

/**
 * Shows the targets on offer, and passes the visitor's choice to the session.
 * @param {Session} session
 */
function mountTargets(session) {
  const group = one("#xd-target");
  /** @type {Seen | null} */
  let scrolledFor = null;

  group.addEventListener("change", () => {
    const { model, request } = session;
    const checked = /** @type {HTMLInputElement[]} */ ([...group.querySelectorAll(":checked")]);
    const target = checked.map(({ value }) => value);
    // While a second classifier is compared with this one (`compare`), both must know the target's
    // labels. `model.shared` lists the second classifier's labels.
    const isShared = target.every((value) => model.shared?.includes(labelOf(model, value)));
    session.change({ target, compare: request.compare && isShared });
    if (request.compare && !isShared) {
      session.tell("The other classifier does not know this target, so it is no longer shown.");
    }
  });

  session.subscribe(() => {
    const { model, request, seen, isWorking, isMirroring } = session;
    // `isWorking` is true while the session classifies a picture or computes an edit.
    // While a new picture is classified, the old targets stay, disabled, so the layout keeps still.
    group.inert = !seen && !isMirroring;
    if (group.inert && isWorking) return;
    const offers = group.inert ? [] : inOrder(model, session.offers);
    // Combining targets needs a page that can compute new edits for this classifier (`isLive`).
    // Other pages show edits that were computed beforehand, and those have one target each. The
    // visitor must also have ticked the option to combine targets (`isCombining`).
    const takesSeveral = model.several && session.isLive && session.isCombining;
    // `fill` may replace the inputs, and then the focus goes to the new one in the same place.
    const focused = inputsIn(group).findIndex((input) => input === document.activeElement);
    fill(group, [takesSeveral, ...offers], () => choices(model, offers, takesSeveral));
    const inputs = inputsIn(group);
    for (const input of inputs) input.checked = request.target.includes(input.value);
    for (const list of group.querySelectorAll("select")) {
      for (const option of list.options) option.selected = request.target.includes(option.value);
      if (!request.target.length) list.selectedIndex = -1;
    }
    inputs[focused]?.focus({ preventScroll: true });
    const chosenChip = inputs.find(({ checked }) => checked)?.parentElement;
    if (seen !== scrolledFor) scrollToChip(group, chosenChip);
    scrolledFor = seen;
  });
}

/**
 * Connects the slider for λ.
 * @param {Session} session
 */
function mountLambda(session) {
  const slider = one("#xd-lam input", { type: HTMLInputElement });
  // `session.slide` displays the edit for another λ, without starting the computation again.
  slider.addEventListener("input", () => session.slide(slider.valueAsNumber));
  session.subscribe(() => {
    const { lam } = session.request;
    slider.valueAsNumber = lam;
    slider.style.setProperty("--to", `${lam}`);
    setText(one("#xd-lam b"), `λ = ${lam.toFixed(1)}`);
  });
}

/** @param {Session} session */
export function mountQuestion(session) {
  mountTargets(session);
  mountLambda(session);
}
