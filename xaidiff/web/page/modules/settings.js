// The folded options: the painted region, the seed, the method and the rest.
import { typed } from "./address.js";
import { Card } from "./card.js";
import { inputsIn, one, setText } from "./dom.js";
import { Painter } from "./painter.js";
/** @import { Session } from "./session.js" */

/** @param {Session} session */
function mountRegion(session) {
  const box = one("#xd-region");
  const fold = one("#xd-region-fold", { type: HTMLDetailsElement });
  const card = new Card("counterfactual"); // the four cards are out of view from here
  one("#xd-region-grid").append(card.element);
  const pen = { colour: "#f0f", background: "transparent", width: 0.16 };
  /** @type {{seen: Seen | null, painted: string}} What the canvas has now. */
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

/** An input that is named after a field of the request sets that field. @param {Session} session */
function mountOptions(session) {
  const inputs = inputsIn(one("#xd-folds")).filter(({ name }) => name in session.defaults);
  /** @param {HTMLInputElement} input */
  const keyOf = ({ name }) => /** @type {keyof PageRequest} */ (name);

  for (const input of inputs) {
    input.addEventListener("input", () => {
      const key = keyOf(input);
      const isBox = input.type === "checkbox";
      session.change({ [key]: isBox ? input.checked : typed(input.value, session.defaults[key]) });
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
    // Only a diffusion minimises a distance.
    const isDefault = request.method === defaults.method && request.distance === defaults.distance;
    one("#xd-distance").hidden = isDefault && model.learned.length > 0;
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
    one("#xd-combine").hidden = !session.model.several;
  });
}
