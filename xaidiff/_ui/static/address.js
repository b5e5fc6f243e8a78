// The request in the address, so that a link or a reload gives the same result.
// An upload never goes there. Only this tab's history remembers it.
window.xdAddress = (() => {
  const ALWAYS = ["model", "example", "lam", "seed"];
  const IF_CHANGED = ["face", "align", "method", "distance", "careful", "hold", "ablations", "compare", "lesson"];
  const typed = (text, like) => ({ boolean: text === "true", number: Number(text) })[typeof like] ?? text;

  // Nothing else of the address is ever passed on: it may hold a private Space's token.
  function own(request, defaults) {
    const query = new URLSearchParams();
    for (const key of ALWAYS) if (request[key] !== "") query.set(key, request[key]);
    for (const value of request.target) query.append("target", value);
    for (const key of IF_CHANGED) if (request[key] !== defaults[key]) query.set(key, request[key]);
    if (request.upload) query.set("upload", "private");
    return query;
  }

  return {
    typed,
    link: (page, request, defaults) => `${page}?${own(request, defaults)}`,
    read(defaults) {
      const query = new URLSearchParams(location.search);
      const given = [...ALWAYS, ...IF_CHANGED].filter((key) => query.has(key));
      const values = Object.fromEntries(given.map((key) => [key, typed(query.get(key), defaults[key])]));
      const kept = history.state?.xdUpload;
      const upload = kept ? { upload: kept, example: "" } : { lostUpload: query.has("upload") };
      return { ...values, target: query.getAll("target"), ...upload };
    },
    write(request, defaults) {
      const [others, query] = [new URLSearchParams(location.search), own(request, defaults)];
      for (const key of [...ALWAYS, ...IF_CHANGED, "target", "upload"]) others.delete(key);
      const path = request.upload?.path;
      history.replaceState({ xdUpload: path && { path } }, "", `?${new URLSearchParams([...others, ...query])}`);
      // A Space's own address is that of the page around it.
      if (parent !== window) parent.postMessage({ queryString: `${query}` }, "https://huggingface.co");
    },
  };
})();
