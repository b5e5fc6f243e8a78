// What a static page's downloads are made with. `web/packages.py` pins the three libraries.

/** @type {Record<string, string>} The script that defines each library's global. */
let scripts = {};
/** @type {Map<string, Promise<unknown>>} */
const loading = new Map();

/** @param {string} path */
const notLoaded = (path) =>
  new Error(`${path} could not be loaded. Check the connection, and try again.`);

/** @param {Record<string, string>} given */
export function useEncoders(given) {
  scripts = given;
}

/** @param {string} src */
const added = (src) =>
  new Promise((onload, reject) => {
    const onerror = () => reject(notLoaded(src));
    document.head.append(Object.assign(document.createElement("script"), { src, onload, onerror }));
  });

/**
 * Resolves to a library. It is loaded when a download first needs it.
 * @param {"fflate" | "png" | "modernGif"} name
 * @returns {Promise<any>}
 */
export async function encoder(name) {
  if (!loading.has(name)) loading.set(name, added(scripts[name]));
  try {
    await loading.get(name);
  } catch (error) {
    loading.delete(name);
    throw error;
  }
  return Reflect.get(window, name);
}

/** @param {string} address */
export async function fetchBlob(address) {
  const response = await fetch(address).catch(() => null);
  const blob = response?.ok && (await response.blob().catch(() => null));
  if (!blob) throw notLoaded(address);
  return blob;
}

/** @param {string} address */
export const fetchBitmap = async (address) => createImageBitmap(await fetchBlob(address));
