// The request in the address, so that a link, a reload or Back gives the same result.
// An upload or a painted region never goes there. Only this tab's history remembers them.

/** @type {(keyof PageRequest)[]} */
const ALWAYS = ["model", "example", "lam", "seed"];
/** @type {(keyof PageRequest)[]} */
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
 * Nothing else of the page's address is ever passed on: it may hold a private Space's token.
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
 * Returns what the address asks for, the path of its upload, and which private parts it had.
 * @param {PageRequest} defaults
 * @returns {{asked: Partial<PageRequest>, path?: string, had: string[]}}
 */
export function readAddress(defaults) {
  const query = new URLSearchParams(location.search);
  const given = [...ALWAYS, ...IF_CHANGED].filter((key) => query.has(key));
  const values = given.map((key) => [key, typed(query.get(key) ?? "", defaults[key])]);
  const { path, ...remembered } = history.state?.xdPrivate ?? {};
  const asked = { ...Object.fromEntries(values), ...remembered, target: query.getAll("target") };
  return { asked, path, had: PRIVATE.filter((key) => query.has(key)) };
}

/**
 * @param {PageRequest} request
 * @param {PageRequest} defaults
 * @param {boolean} isStep Whether the Back button undoes this change.
 */
export function writeAddress(request, defaults, isStep) {
  const query = queryOf(request, defaults);
  const others = new URLSearchParams(location.search);
  for (const key of [...ALWAYS, ...IF_CHANGED, ...PRIVATE, "target"]) others.delete(key);
  const address = `?${new URLSearchParams([...others, ...query])}`;
  const { upload, painted, locked } = request;
  const state = { xdPrivate: { path: upload?.path, painted, locked } };
  const isSame = JSON.stringify(state) === JSON.stringify(history.state);
  if (isSame && address === location.search) return;
  if (isStep) history.pushState(state, "", address);
  else history.replaceState(state, "", address);
  // A Space's own address is that of the page around it.
  if (parent !== window) parent.postMessage({ queryString: `${query}` }, "https://huggingface.co");
}
