// Connects the options in the page's collapsible sections. They control how the picture is edited
// to change the classifier's answer:
// - a painted region, which is the only part that may change, or else the part that may not;
// - other settings, such as the seed and the method (the search algorithm);
// - whether pictures are shown at the classifier's input resolution, or as sharper enlargements;
// - whether several targets, the answers that the visitor wants, can be chosen at once.
//
// `page.js` calls `mountSettings` once. The `Session` holds the page's state, and calls its
// subscribers whenever that changes. Its `request` has all the visitor's choices, `seen` is the
// picture as the classifier gets it, and `shown.frame` is the result on show. Its `defaults` is the
// request with nothing changed, its `model` describes the classifier, and its `source` is the
// server or static site that gives the results.

import { typed } from "./address.js";
import { Card } from "./card.js";
// `one` finds an element by its selector.
import { inputsIn, one, setText } from "./dom.js";
import { Painter } from "./painter.js";
/** @import { Session } from "./session.js" */

/**
 * Connects the canvas on which the visitor paints a region over the classifier's input.
 * @param {Session} session
 */
function mountRegion(session) {
  const box = one("#xd-region");
  const fold = one("#xd-region-fold", { type: HTMLDetailsElement });
  // A `Card` shows one image with its measurements. The counterfactual is the edited picture.
  const card = new Card("counterfactual"); // the edit, since the main results are scrolled away
  one("#xd-region-grid").append(card.element);
  const pen = { colour: "#f0f", background: "transparent", width: 0.16 };
  /**
   * What the canvas shows. `painted` is the region, as a data URL.
   * @type {{seen: Seen | null, painted: string}}
   */
  let drawn = { seen: null, painted: "" };
  const painter = new Painter(box, pen, (painted) => {
    drawn.painted = painted;
    session.change({ painted });
  });

  session.subscribe(() => {
    const { seen, request, shown } = session;
    if (shown) card.show(shown.frame);
    else card.wait(undefined, undefined);
    const { painted } = request;
    box.inert = !seen;
    if (seen === drawn.seen && painted === drawn.painted) return;
    drawn = { seen, painted };
    one(".xd-canvas", { within: box }).style.backgroundImage = seen ? `url(${seen.image})` : "";
    painter.reset(seen?.size, seen ? painted : "");
    if (painted) fold.open = true;
  });
}

/**
 * Binds each input that is named after a field of the request to that field.
 * @param {Session} session
 */
function mountOptions(session) {
  const inputs = inputsIn(one("#xd-folds")).filter(({ name }) => name in session.defaults);
  /** @param {HTMLInputElement} input */
  const keyOf = ({ name }) => /** @type {keyof PageRequest} */ (name);

  for (const input of inputs) {
    input.addEventListener("input", () => {
      const key = keyOf(input);
      const isCheckbox = input.type === "checkbox";
      const value = isCheckbox ? input.checked : typed(input.value, session.defaults[key]);
      session.change({ [key]: value });
    });
  }
  session.subscribe(() => {
    const { request, defaults, model, source } = session;
    for (const input of inputs) {
      const value = request[keyOf(input)];
      if (input.type === "checkbox") input.checked = Boolean(value);
      else if (input.type === "radio") input.checked = input.value === `${value}`;
      else if (input !== document.activeElement) input.value = `${value}`;
    }
    // The choice of distance between the picture and its edit (L1 or L2) matters only to the
    // methods that use diffusion. So it is hidden while the default method is chosen and the
    // classifier has a network that was trained to edit its pictures. `learned` lists the labels
    // that this network knows.
    const isDefault = request.method === defaults.method && request.distance === defaults.distance;
    one("#xd-distance").hidden = isDefault && model.learned.length > 0;
    // The companion is a second classifier to compare with, and `beside` is its title.
    one("#xd-compare").hidden = !model.companion || !source.canRun(model.companion);
    setText(one("#xd-compare span"), `Set beside: ${model.beside}`);
  });
}

/** @param {Session} session */
export function mountSettings(session) {
  const exact = one("#xd-exact", { type: HTMLInputElement });
  const combine = one("#xd-combine input", { type: HTMLInputElement });
  mountRegion(session);
  mountOptions(session);
  exact.addEventListener("input", () =>
    one("#xd-page").classList.toggle("xd-pixels", exact.checked),
  );
  combine.addEventListener("input", () => {
    const { target } = session.request;
    session.isCombining = combine.checked;
    if (!combine.checked && target.length > 1) session.change({ target: target.slice(0, 1) });
    else session.notify();
  });
  session.subscribe(() => {
    combine.checked = session.isCombining;
    // Targets can be combined only if the labels are independent yes/no questions (`several`).
    one("#xd-combine").hidden = !session.model.several;
  });
}
