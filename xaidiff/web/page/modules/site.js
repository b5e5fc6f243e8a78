// The entry point of xaidiff's web page when it is exported as static files. The other entry point,
// `app.js`, is for the page with a server.
//
// The page explains an image classifier by editing pictures. An export comes with stored results:
// edits of its example pictures that were computed in advance. There are two kinds of export. A
// gallery has only those stored results. A site also has the models (the classifiers and the
// networks that edit pictures), and runs them in the browser on the visitor's own photos. If a
// site's models cannot run, the page works as a gallery and says why.

// `one` finds an element by its selector.
import { one } from "./dom.js";
import { mountPage } from "./page.js";
import { storedSource } from "./stored.js";

const FROM_A_FILE =
  "Opened from a file, this page shows only its stored examples. For your own photos, run " +
  "“python -m http.server” in its folder, and open http://localhost:8000.";
const OLD_BROWSER =
  "This browser cannot run the models, so the page shows only its stored examples. It needs " +
  "WebAssembly, in Chrome, Edge, Firefox or Safari of 2024 or later.";

/** Gives the body the class "dark" whenever the system prefers dark colours. */
function followColourScheme() {
  const dark = matchMedia("(prefers-color-scheme: dark)");
  const apply = () => document.body.classList.toggle("dark", dark.matches);
  dark.addEventListener("change", apply);
  apply();
}

/**
 * Starts the page, from the content of the export's `results.js`.
 * @param {Stored} stored
 */
export function start(stored) {
  followColourScheme();
  // The catalogue is the page's configuration. Its `site` describes the models' files, if any.
  const { catalogue } = stored;
  // The source is what the page calls to classify and edit a picture. Its `local` runs the models,
  // and is null if this browser cannot do so.
  const source = storedSource(stored);
  const hasModels = Boolean(catalogue.site);
  if (hasModels && !source.local) {
    one("#xd-limited").textContent = location.protocol === "file:" ? FROM_A_FILE : OLD_BROWSER;
  }
  // A step of the guided tour that asks for the visitor's photo needs a model that runs.
  const steps = catalogue.steps.filter(
    (step) => !step.takes_a_photo || source.canRun(step.request.model),
  );
  mountPage({ ...catalogue, steps }, source);
}
