// Links the page's modules, whose texts are in `xdSources`.
//
// A browser refuses to import a module's file into a page that was opened from a file, and the app
// may be embedded in another site. A module at a blob address can be imported in both places.
{
  /** @type {Record<string, string>} */
  const addresses = {};

  /** @param {string} name @returns {string} */
  const addressOf = (name) => {
    if (!addresses[name]) {
      const linked = xdSources[name].replace(
        /from "\.\/([\w.]+)"/g,
        (_, imported) => `from "${addressOf(imported)}"`,
      );
      const text = `${linked}\n//# sourceURL=${name}`;
      addresses[name] = URL.createObjectURL(new Blob([text], { type: "text/javascript" }));
    }
    return addresses[name];
  };

  window.xdImport = (name) => import(addressOf(name));
}
