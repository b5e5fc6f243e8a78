// The request in the address, so that a link or a reload gives the same result.
// An upload never goes there. Only this tab's history remembers it.
window.xdAddress = (() => {
  const ALWAYS = ["model", "example", "lam", "seed"];
  const IF_CHANGED = ["face", "align", "method", "distance", "careful", "hold", "ablations", "compare", "lesson"];
  const typed = (text, like) => ({ boolean: text === "true", number: Number(text) })[typeof like] ?? text;

  return {
    typed,
    read(defaults) {
      const query = new URLSearchParams(location.search);
      const given = [...ALWAYS, ...IF_CHANGED].filter((key) => query.has(key));
      const values = Object.fromEntries(given.map((key) => [key, typed(query.get(key), defaults[key])]));
      const kept = history.state?.xdUpload;
      return { ...values, target: query.getAll("target"), ...(kept && { upload: kept, example: "" }) };
    },
    write(request, defaults) {
      const query = new URLSearchParams(location.search);
      for (const key of [...ALWAYS, ...IF_CHANGED, "target"]) query.delete(key);
      for (const key of ALWAYS) if (request[key] !== "") query.set(key, request[key]);
      for (const value of request.target) query.append("target", value);
      for (const key of IF_CHANGED) if (request[key] !== defaults[key]) query.set(key, request[key]);
      const path = request.upload?.path;
      history.replaceState({ xdUpload: path && { path } }, "", `?${query}`);
      // A Space's own address is that of the page around it.
      if (parent !== window) parent.postMessage({ queryString: `${query}` }, "https://huggingface.co");
    },
  };
})();
