// Converts between the page's request and the query string of its URL, so that a link, a reload or
// the Back button gives the same result. `links.js` decides when.
//
// The request (`PageRequest` in `types.d.ts`) is all that the visitor has chosen: a model, a
// picture, the target labels that the classifier should give after an edit, and options.
//
// Two parts of it are private and never enter the URL: an uploaded picture, and the region that the
// visitor painted to limit the edit. Only this tab's `history.state` remembers them.

/** @type {(keyof PageRequest)[]} These fields are written unless they are empty. */
const ALWAYS = ["model", "example", "lam", "seed"];
/** @type {(keyof PageRequest)[]} These are written only if they differ from their defaults. */
const IF_CHANGED = [
  "face",
  "align",
  "method",
  "distance",
  "hold",
  "ablations",
  "compare",
  "lesson",
  "guess",
  "choice",
];
/** @type {(keyof PageRequest)[]} A link says only that there was one of these. */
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
 * Reads the present URL. It returns the request's fields as `asked`, the path of this tab's upload
 * if it has one, and as `had` the private fields that were in use when the URL was written.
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
  const { upload, painted, locked } = request;
  const state = { xdPrivate: { path: upload?.path, painted, locked } };
  const isSame = JSON.stringify(state) === JSON.stringify(history.state);
  if (isSame && address === location.search) return;
  if (isUndoable) history.pushState(state, "", address);
  else history.replaceState(state, "", address);
  // On Hugging Face Spaces the app runs in an iframe, and the visitor sees the outer page's URL.
  if (parent !== window) parent.postMessage({ queryString: `${query}` }, "https://huggingface.co");
}
