// The results of one run. They live in the browser: moving λ picks among frames that have arrived.
window.xdBoard = () => {
  const byId = (name) => document.getElementById(`xd-${name}`);
  const PARTS = ["cards", "notes", "extra", "evidence", "alternatives", "changes"];
  const waiting = byId("cards").innerHTML;
  let state, lam, shown;

  // Replacing equal markup would take the focus away from whoever is using it.
  function fill(name, html = "") {
    const element = byId(name);
    if (element.xdHtml !== html) element.innerHTML = element.xdHtml = html;
  }

  function showForming() {
    for (const blank of byId("cards").querySelectorAll(".xd-blank")) {
      const url = state.forming[blank.parentElement.dataset.kind];
      blank.style.backgroundImage = url ? `url(${url})` : "";
    }
  }

  function followInFilm() {
    for (const mark of byId("tradeoff").querySelectorAll("[data-lam]")) {
      const current = Number(mark.dataset.lam) === shown.lam;
      mark.setAttribute("aria-current", current);
      const film = mark.closest(".xd-film");
      if (current && film) film.scrollLeft = mark.offsetLeft - (film.clientWidth - mark.clientWidth) / 2;
    }
  }

  function draw() {
    const gap = (frame) => Math.abs(frame.lam - lam);
    shown = Object.values(state.frames).sort((a, b) => gap(a) - gap(b))[0];
    for (const part of PARTS) fill(part, shown?.[part] ?? (part === "cards" ? waiting : ""));
    for (const part of ["maps", "tradeoff"]) fill(part, state[part]);
    fill("comparison", state.comparisons[shown?.lam]);
    byId("more").hidden = !shown;
    byId("sweep").hidden = byId("animation").hidden = !state.tradeoff;
    (shown ? followInFilm : showForming)();
    const missing = shown && gap(shown) > 1e-9 ? `Press Explain for λ = ${lam}.` : "";
    const words = [shown?.caption, state.working || !shown ? state.status : missing];
    byId("status").textContent = state.error || words.filter(Boolean).join("  ·  ");
    byId("status").className = state.error ? "xd-error" : "";
    Object.assign(byId("progress"), { hidden: !state.working, value: state.fraction });
    const phase = state.error ? "error" : shown ? "done" : "idle";
    document.body.dataset.xdState = state.working ? "working" : phase;
  }

  document.addEventListener("input", ({ target }) => {
    target.closest(".xd-wipe")?.style.setProperty("--wipe", `${target.value}%`);
    if (target.id === "xd-exact") byId("board").classList.toggle("xd-pixels", target.checked);
  });

  return {
    fill,
    // What the server needs to find the result on show.
    shown: () => shown && { lam: shown.lam, token: state.token },
    restart(working = false) {
      const status = working ? "Waiting for a turn…" : "Press Explain.";
      state = { working, status, fraction: 0, frames: {}, comparisons: {}, forming: {} };
      fill("preview");
      draw();
    },
    slide(value) {
      lam = value;
      if (state) draw();
    },
    receive({ frame, comparison, forming, done, ...rest }) {
      if (frame) state.frames[frame.lam] = frame;
      if (comparison) state.comparisons[comparison.lam] = comparison.html;
      Object.assign(state.forming, forming);
      Object.assign(state, rest, done && { working: false });
      draw();
    },
  };
};
