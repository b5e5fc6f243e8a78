// Starts the page as a static site or a gallery.
import { one } from "./dom.js";
import { mountPage } from "./page.js";
import { storedSource } from "./stored.js";

const FROM_A_FILE =
  "Opened from a file, this page shows only its stored examples. For your own photos, run " +
  "“python -m http.server” in its folder, and open http://localhost:8000.";
const OLD_BROWSER =
  "This browser cannot run the models, so the page shows only its stored examples. It needs " +
  "WebAssembly, in Chrome, Edge, Firefox or Safari of 2024 or later.";

function followColourScheme() {
  const dark = matchMedia("(prefers-color-scheme: dark)");
  const apply = () => document.body.classList.toggle("dark", dark.matches);
  dark.addEventListener("change", apply);
  apply();
}

/** @param {Stored} stored */
export function start(stored) {
  followColourScheme();
  const source = storedSource(stored);
  if (stored.catalogue.site && !source.local) {
    one("#xd-limited").textContent = location.protocol === "file:" ? FROM_A_FILE : OLD_BROWSER;
  }
  const { catalogue } = stored;
  const steps = catalogue.steps.filter(
    (step) => !step.takes_a_photo || source.canRun(step.request.model),
  );
  mountPage({ ...catalogue, steps }, source);
}
