// A gallery's stand-in for the server: it answers from what results.js holds.
addEventListener("DOMContentLoaded", () => {
  const { catalogue, looks, runs } = window.xdStored;
  const about = (request) => (each) => each.model === request.model && each.example === request.example;
  document.body.classList.toggle("dark", matchMedia("(prefers-color-scheme: dark)").matches);
  xdPage(catalogue, {
    isStored: true,
    page: () => location.href.split(/[?#]/)[0],
    look: async (request) => looks.find(about(request)).answer,
    async explain(request, signal, onMessage) {
      const run = runs.filter(about(request)).find((each) => each.target === request.target[0]);
      if (!run) throw new Error("This picture already meets the gallery's targets.");
      run.messages.forEach(onMessage);
    },
  });
});
