// A site's source of results: what results.js holds, and for the rest the models in this browser.
// A gallery is a site with no models.
addEventListener("DOMContentLoaded", () => {
  const { catalogue, looks, runs } = window.xdStored;
  const isFile = location.protocol === "file:", page = () => location.href.split(/[?#]/)[0];
  const local = catalogue.site && !isFile && xdLocal(page(), catalogue);
  const canRun = (model) => Boolean(local && catalogue.site.models[model]);
  const files = new Map();
  const about = (request) => (each) => each.model === request.model && each.example === request.example && request.align && !request.face;
  const withFile = (request) => ({ ...request, file: files.get(request.photo) });

  function storedRun(request) {
    const same = (run) => !canRun(request.model) || ["seed", "hold", "painted", "compare"].every((key) => run[key] === request[key]);
    return runs.filter(about(request)).find((run) => `${run.target}` === `${request.target}` && same(run));
  }

  document.body.classList.toggle("dark", matchMedia("(prefers-color-scheme: dark)").matches);
  document.body.classList.toggle("xd-file", isFile);
  if (catalogue.site && !local) {
    const serve = "Opened from a file, this page shows only its stored examples. For your own photos, run “python -m http.server” in its folder, and open http://localhost:8000.";
    const old = "This browser cannot run the models, so the page shows only its stored examples. It needs WebAssembly, in Chrome, Edge, Firefox or Safari of 2024 or later.";
    document.getElementById("xd-notice").textContent = isFile ? serve : old;
  }
  xdPage(catalogue, {
    page,
    local,
    canRun,
    isStored: (request) => Boolean(storedRun(request)),
    storedTargets: (request) => runs.filter(about(request)).map(({ target }) => target[0]),
    hasExample: (model, example) => canRun(model) || runs.some(about({ model, example, align: true })),
    hasUpload: (path) => files.has(path),
    async upload(file) {
      const path = [...files.keys()].find((key) => files.get(key) === file) ?? `${Math.random()}`;
      return files.set(path, file), path;
    },
    look: async (request, signal) => looks.find(about(request))?.answer ?? local("look", withFile(request), signal),
    async explain(request, signal, onMessage) {
      if (storedRun(request)) return storedRun(request).messages.forEach(onMessage);
      if (!canRun(request.model)) throw new Error("Choose a target.");
      await local("explain", withFile(request), signal, onMessage);
    },
    async download(request, shown, kind, signal) {
      if (xdFiles[kind]) return xdFiles[kind](shown, request.locked, catalogue.models.find(({ name }) => name === request.model));
      const edited = await (await fetch(shown.frame.pictures.counterfactual.image)).blob();
      return local("lay", { ...withFile(request), edited, why: shown.frame.record.why?.counterfactual, whole: kind === "photo" }, signal);
    },
  });
});
