// The question: what the classifier should say, and λ.
import { fill, inputsIn, make, one, setText } from "./dom.js";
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

/** @param {ModelEntry} model @param {string[]} offers @param {boolean} takesSeveral */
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
 * On a phone the chips scroll sideways, and the chosen one must be seen.
 * @param {HTMLElement} row
 * @param {HTMLElement | null | undefined} chip
 */
function centre(row, chip) {
  if (!chip) return;
  row.scrollLeft = chip.offsetLeft - row.offsetLeft - (row.clientWidth - chip.clientWidth) / 2;
}

/** @param {Session} session */
function mountTargets(session) {
  const group = one("#xd-target");
  /** @type {Seen | null} */
  let scrolledFor = null;

  group.addEventListener("change", () => {
    const { model, request } = session;
    const checked = /** @type {HTMLInputElement[]} */ ([...group.querySelectorAll(":checked")]);
    const target = checked.map(({ value }) => value);
    const isShared = target.every((value) => model.shared?.includes(labelOf(model, value)));
    session.change({ target, compare: request.compare && isShared });
    if (request.compare && !isShared) {
      session.tell("The other classifier does not know this target, so it is no longer shown.");
    }
  });

  session.subscribe(() => {
    const { model, request, seen, isWorking, isMirroring } = session;
    // While a new picture is looked at, the last one's targets hold the place.
    group.inert = !seen && !isMirroring;
    if (group.inert && isWorking) return;
    const offers = group.inert ? [] : inOrder(model, session.offers);
    const takesSeveral = model.several && session.isLive && session.isCombining;
    const focused = inputsIn(group).findIndex((input) => input === document.activeElement);
    fill(group, [takesSeveral, ...offers], () => choices(model, offers, takesSeveral));
    const inputs = inputsIn(group);
    for (const input of inputs) input.checked = request.target.includes(input.value);
    for (const list of group.querySelectorAll("select")) {
      for (const option of list.options) option.selected = request.target.includes(option.value);
      if (!request.target.length) list.selectedIndex = -1;
    }
    inputs[focused]?.focus({ preventScroll: true });
    if (seen !== scrolledFor) centre(group, inputs.find(({ checked }) => checked)?.parentElement);
    scrolledFor = seen;
  });
}

/** @param {Session} session */
function mountLambda(session) {
  const slider = one("#xd-lam input", { type: HTMLInputElement });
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
