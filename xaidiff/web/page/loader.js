// Defines `xdImport(name)`, with which xaidiff's web page imports its JavaScript modules.
//
// The modules are not served as files. `app/assets.py` puts their source texts into the global
// `xdSources`, by file name, and appends this script. That is because a browser refuses to import a
// module's file into a page that was opened from disk, and because the page may be embedded in
// another site. A module at a blob URL can be imported in both places.
//
// So each source becomes a blob, in which every relative import is rewritten to the imported
// module's blob URL. The imports must therefore have no cycle.

{
  /**
   * The blob URL of each module that has been prepared.
   * @type {Record<string, string>}
   */
  const addresses = {};

  /**
   * Returns a module's blob URL. It first prepares the modules that this one imports.
   * @param {string} name
   * @returns {string}
   */
  const addressOf = (name) => {
    if (!addresses[name]) {
      const source = xdSources[name].replace(
        /from "\.\/([\w.]+)"/g,
        (_, imported) => `from "${addressOf(imported)}"`,
      );
      // The last line gives the module its own name in stack traces.
      const text = `${source}\n//# sourceURL=${name}`;
      addresses[name] = URL.createObjectURL(new Blob([text], { type: "text/javascript" }));
    }
    return addresses[name];
  };

  window.xdImport = (name) => import(addressOf(name));
}
