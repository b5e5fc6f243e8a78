// xaidiff's web page explains an image classifier with edited pictures, which a visitor can
// download. This module loads what is needed to make those files: the pictures, and three encoding
// libraries.
//
// When xaidiff's page is exported as a static site, it has no server, so the browser writes the
// files. It uses fflate for ZIP and gzip, a PNG writer, and modern-gif. They are ordinary scripts
// that each define a global, and `web/packages.py` pins their versions. Most visitors download
// nothing, so a script is loaded only when it is first needed. A load that fails can be tried
// again.

/** @type {Record<string, string>} The URL of each library's script, by the name of its global. */
let scripts = {};
/** @type {Map<string, Promise<unknown>>} */
const loading = new Map();

/** @param {string} path */
const notLoaded = (path) =>
  new Error(`${path} could not be loaded. Check the connection, and try again.`);

/**
 * Says where the libraries' scripts are. It must be called before `encoder`.
 * @param {Record<string, string>} urls
 */
export function useEncoders(urls) {
  scripts = urls;
}

/**
 * Adds a script to the page, and resolves once it has run.
 * @param {string} src
 */
const loadScript = (src) =>
  new Promise((onload, reject) => {
    const onerror = () => reject(notLoaded(src));
    const script = document.createElement("script");
    Object.assign(script, { src, onload, onerror });
    document.head.append(script);
  });

/**
 * Resolves to a library. It is loaded when a download first needs it.
 * @param {"fflate" | "png" | "modernGif"} name
 * @returns {Promise<any>}
 */
export async function encoder(name) {
  if (!loading.has(name)) loading.set(name, loadScript(scripts[name]));
  try {
    await loading.get(name);
  } catch (error) {
    loading.delete(name);
    throw error;
  }
  return Reflect.get(window, name);
}

/**
 * Resolves to the file at a URL, or throws an error that is fit to show to the visitor.
 * @param {string} address
 */
export async function fetchBlob(address) {
  const response = await fetch(address).catch(() => null);
  if (!response?.ok) throw notLoaded(address);
  const blob = await response.blob().catch(() => null);
  if (!blob) throw notLoaded(address);
  return blob;
}

/** @param {string} address */
export const fetchBitmap = async (address) => createImageBitmap(await fetchBlob(address));
