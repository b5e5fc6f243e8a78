// The results of one run. They live in the browser: moving λ picks among frames that have arrived.
// `onShown` is called when another result comes on show.
window.xdBoard = (onShown) => {
  const byId = (name) => document.getElementById(`xd-${name}`);
  const PARTS = ["cards", "notes", "extra", "evidence", "changes"];
  const waiting = byId("cards").innerHTML;
  const SAME = "The picture is that of a lower λ: the classifier is sure enough, or this edit goes no further.";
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
    const [before, frames] = [shown, Object.values(state.frames)];
    shown = state.alternatives[state.choice] ?? frames.sort((a, b) => gap(a) - gap(b))[0];
    for (const part of PARTS) fill(part, shown?.[part] ?? (part === "cards" ? waiting : ""));
    for (const part of ["maps", "tradeoff", "choices"]) fill(part, state[part]);
    for (const input of byId("choices").querySelectorAll("input")) input.checked = Number(input.value) === state.choice;
    fill("comparison", state.choice ? "" : state.comparisons[shown?.lam]);
    byId("more").hidden = !shown;
    byId("sweep").hidden = !state.tradeoff;
    byId("animation").hidden = !state.tradeoff || state.choice > 0;
    (shown ? followInFilm : showForming)();
    const missing = shown && gap(shown) > 1e-9 ? `Press Explain for λ = ${lam}.` : "";
    const same = frames.some((frame) => 0 < frame.lam && frame.lam < shown.lam && frame.picture === shown.picture);
    const chosen = state.choice && `Alternative ${state.choice}`;
    const words = [chosen, shown?.caption, state.working || !shown ? state.status : missing || (same && SAME)];
    byId("status").textContent = state.error || words.filter(Boolean).join("  ·  ");
    byId("status").className = state.error ? "xd-error" : "";
    Object.assign(byId("progress"), { hidden: !state.working, value: state.fraction });
    const phase = state.error ? "error" : shown ? "done" : "idle";
    document.body.dataset.xdState = state.working ? "working" : phase;
    if (shown && shown !== before) onShown();
  }

  document.addEventListener("input", ({ target }) => {
    target.closest(".xd-wipe")?.style.setProperty("--wipe", `${target.value}%`);
    if (target.id === "xd-exact") byId("board").classList.toggle("xd-pixels", target.checked);
  });

  return {
    fill,
    // What the server needs to find the result on show.
    shown: () => shown && { lam: shown.lam, choice: state.choice, token: state.token },
    restart(working = false) {
      const status = working ? "Waiting for a turn…" : "Press Explain.";
      state = { working, status, fraction: 0, frames: {}, alternatives: {}, choice: 0, comparisons: {}, forming: {} };
      fill("preview");
      byId("failure").textContent = "";
      draw();
    },
    // An alternative has one λ, so any other brings the first result back.
    slide(value) {
      if (state && value !== lam) state.choice = 0;
      lam = value;
      if (state) draw();
    },
    // Returns the λ at which the choices were made.
    choose(choice) {
      [state.choice, lam] = [choice, state.alternatives[1].lam];
      return lam;
    },
    receive({ frame, alternative, comparison, forming, done, ...rest }) {
      if (frame) state.frames[frame.lam] = frame;
      if (alternative) state.alternatives[alternative.choice] = alternative;
      if (comparison) state.comparisons[comparison.lam] = comparison.html;
      Object.assign(state.forming, forming);
      Object.assign(state, rest, done && { working: false });
      draw();
    },
  };
};
