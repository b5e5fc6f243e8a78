// The whole trade-off: the counterfactual at each λ, as a filmstrip and as a plot.
import { fill, make, one } from "./dom.js";
import { plot } from "./plot.js";
import { lamOf } from "./run.js";
import * as words from "./words.js";
/** @import { Session } from "./session.js" */

/** @param {number} lam @param {Frame | undefined} frame */
function stop(lam, frame) {
  if (!frame) return [make("span.xd-blank"), `λ ${lam}`, make("small", {}, "…")];
  const { counterfactual } = frame.record;
  const { colour, title } = words.table.stripes[counterfactual.labelled_as];
  const src = frame.pictures.counterfactual.enlarged;
  const image = make("img", { src, alt: title, style: `--stripe: ${colour}` });
  return [image, `λ ${lam}`, make("small", {}, words.percent(counterfactual.validity))];
}

/** @param {Session} session */
export function mountTradeOff(session) {
  const section = one("#xd-sweep");
  const { lams } = session.catalogue;
  // Every λ has its place from the start, so the strip does not jump while results arrive.
  const buttons = lams.map((lam) => make("button", { type: "button", "data-lam": lam }));
  one("#xd-film").append(...buttons);
  section.addEventListener("click", ({ target }) => {
    const lam = /** @type {Element} */ (target).closest("[data-lam]")?.getAttribute("data-lam");
    if (lam) session.slide(Number(lam));
  });

  session.subscribe(() => {
    const { shown, run } = session;
    const frames = shown?.frames ?? [];
    const alternatives = run?.alternatives ?? [];
    section.hidden = session.isSlow;
    lams.forEach((lam, index) => {
      const frame = frames.find((each) => lamOf(each) === lam);
      fill(buttons[index], [frame], () => stop(lam, frame));
    });
    fill(one("#xd-plot"), [...frames, ...alternatives], () => shown && plot(frames, alternatives));
    for (const mark of section.querySelectorAll("[data-lam]")) {
      mark.setAttribute("aria-current", `${Number(mark.getAttribute("data-lam")) === shown?.lam}`);
    }
  });
}
