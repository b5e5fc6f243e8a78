// Converts between the request of xaidiff's web page and the query string of the page's URL, so
// that a link, a reload or the Back button gives the same result. `links.js` decides when to
// convert.
//
// The request (`PageRequest` in `types.d.ts`) is all that the visitor has chosen: a classifier
// (`model`), a picture, the target labels that the classifier should give after an edit, and
// options.
//
// Two parts of it are private and never enter the URL: an uploaded picture, and the region that the
// visitor painted to limit the edit. Only this tab's `history.state` remembers them.

// `example` names a sample picture that comes with the classifier. `lam` runs from 0 (the edit
// stays close to the picture) to 1 (the edit convinces the classifier).
/** @type {(keyof PageRequest)[]} These fields are written unless they are empty. */
const ALWAYS = ["model", "example", "lam", "seed"];
/** @type {(keyof PageRequest)[]} These are written only if they differ from their defaults. */
const IF_CHANGED = [
  "face", // which face of the photo to use
  "align", // whether to crop the picture to its face, or to centre its handwritten digit
  "method", // the algorithm that searches for the edit
  "distance", // how the size of the edit is measured: "l1" or "l2"
  "hold", // whether the labels outside the target should stay as they are
  "ablations", // whether to add two edits: one ignores the target, one the distance to the picture
  "compare", // whether to explain a second classifier too
  "lesson", // the name of the present step of the page's guided tour
  "guess", // whether the visitor has yet to answer that step's quiz
  "choice", // which edit to display: 0 is the main one, and n is the nth other edit for the target
];
/** @type {(keyof PageRequest)[]} For these, a link says only that they were in use. */
const PRIVATE = ["upload", "painted"];

/**
 * Converts text to the type that `like` has.
 * @param {string} text
 * @param {unknown} like
 */
export function typed(text, like) {
  if (typeof like === "boolean") return text === "true";
  return typeof like === "number" ? Number(text) : text;
}

/**
 * Returns the query string of a request. It copies nothing from the present URL, which may hold the
 * access token of a private Hugging Face Space.
 * @param {PageRequest} request
 * @param {PageRequest} defaults
 */
export function queryOf(request, defaults) {
  const query = new URLSearchParams();
  for (const key of ALWAYS) if (request[key] !== "") query.set(key, `${request[key]}`);
  for (const value of request.target) query.append("target", value);
  for (const key of IF_CHANGED) {
    if (request[key] !== defaults[key]) query.set(key, `${request[key]}`);
  }
  for (const key of PRIVATE) if (request[key]) query.set(key, "private");
  return query;
}

/**
 * Reads the present URL. In the result, `asked` holds the request's fields. `path` says where this
 * tab's upload is kept, if there is one. `had` lists the private fields that were in use when the
 * URL was written.
 * @param {PageRequest} defaults
 * @returns {{asked: Partial<PageRequest>, path?: string, had: string[]}}
 */
export function readAddress(defaults) {
  const query = new URLSearchParams(location.search);
  const keys = [...ALWAYS, ...IF_CHANGED].filter((key) => query.has(key));
  const values = keys.map((key) => [key, typed(query.get(key) ?? "", defaults[key])]);
  const { path, ...remembered } = history.state?.xdPrivate ?? {};
  const asked = { ...Object.fromEntries(values), ...remembered, target: query.getAll("target") };
  return { asked, path, had: PRIVATE.filter((key) => query.has(key)) };
}

/**
 * Writes the request into the URL and the history. Unrelated query parameters stay.
 * @param {PageRequest} request
 * @param {PageRequest} defaults
 * @param {boolean} isUndoable Whether the Back button undoes this change.
 */
export function writeAddress(request, defaults, isUndoable) {
  const query = queryOf(request, defaults);
  const unrelated = new URLSearchParams(location.search);
  for (const key of [...ALWAYS, ...IF_CHANGED, ...PRIVATE, "target"]) unrelated.delete(key);
  const address = `?${new URLSearchParams([...unrelated, ...query])}`;
  // If `locked`, the painted region must stay as it is. Otherwise only that region may change.
  const { upload, painted, locked } = request;
  const state = { xdPrivate: { path: upload?.path, painted, locked } };
  const isSame = JSON.stringify(state) === JSON.stringify(history.state);
  if (isSame && address === location.search) return;
  if (isUndoable) history.pushState(state, "", address);
  else history.replaceState(state, "", address);
  // On Hugging Face Spaces the app runs in an iframe, and the visitor sees the outer page's URL.
  if (parent !== window) parent.postMessage({ queryString: `${query}` }, "https://huggingface.co");
}
