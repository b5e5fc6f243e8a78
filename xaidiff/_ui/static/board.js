// The results live in the browser: moving λ picks among frames that the server has already sent.
window.xdBoard = (() => {
  const byId = (name) => document.getElementById(`xd-${name}`);
  let ticket = 0; // rises with every new request; a message with an older one is dropped
  let state = null;
  let lam = 0.3;
  let shown = null;
  let queueIsFull = false;

  // Gradio reports a full queue and every other failure by one event. Only the status differs.
  const plainFetch = window.fetch;
  window.fetch = async (...request) => {
    const response = await plainFetch(...request);
    if (response.url.includes("/queue/join")) queueIsFull = response.status === 503;
    return response;
  };

  function say(text, fraction, isError = false) {
    const status = byId("status");
    status.textContent = text;
    status.className = isError ? "xd-error" : "";
    byId("progress").hidden = fraction === undefined;
    if (fraction !== undefined) byId("progress").value = fraction;
  }

  // Replacing equal markup would take the focus away from whoever is using it.
  function fill(name, html) {
    const element = byId(name);
    if (element.xdHtml !== html) element.innerHTML = element.xdHtml = html;
  }

  function showForming(images) {
    for (const [kind, url] of Object.entries(images)) {
      const blank = byId("cards").querySelector(`[data-kind="${kind}"] .xd-blank`);
      if (blank) blank.style.backgroundImage = `url(${url})`;
    }
  }

  function showFrame(frame) {
    for (const part of ["cards", "extra", "changes"]) fill(part, frame[part]);
    fill("comparison", state.comparison);
    fill("tradeoff", state.tradeoff);
    byId("figure").href = frame.figure;
    byId("archive").href = frame.archive;
    byId("animation").href = state.animation;
    byId("animation").hidden = !state.animation;
    byId("sweep").hidden = !state.tradeoff;
    for (const mark of byId("tradeoff").querySelectorAll("[data-lam]")) {
      mark.setAttribute("aria-current", Number(mark.dataset.lam) === frame.lam);
    }
  }

  function draw() {
    if (!state) return;
    const gap = (frame) => Math.abs(frame.lam - lam);
    shown = [...state.frames].sort((a, b) => gap(a) - gap(b))[0] ?? null;
    byId("more").hidden = !shown;
    let text = state.status;
    if (shown) {
      showFrame(shown);
      const missing = gap(shown) > 1e-9 && !state.working;
      const hint = missing ? `Press Explain for λ = ${lam}.` : state.status;
      text = [shown.caption, hint].filter(Boolean).join("  ·  ");
    } else {
      showForming(state.forming);
    }
    say(state.error || text, state.working ? state.fraction : undefined, Boolean(state.error));
    document.body.dataset.xdState = state.working ? "working" : state.error ? "error" : "done";
  }

  function restart(text, fraction) {
    state = shown = null;
    queueIsFull = false;
    byId("cards").xdHtml = null;
    fill("cards", byId("empty").innerHTML);
    byId("more").hidden = true;
    say(text, fraction);
    document.body.dataset.xdState = fraction === undefined ? "idle" : "working";
    return ++ticket;
  }

  document.addEventListener("input", ({ target }) => {
    target.closest(".xd-wipe")?.style.setProperty("--wipe", `${target.value}%`);
  });
  document.addEventListener("click", ({ target }) => {
    const value = target.closest("[data-lam]")?.dataset.lam;
    if (value === undefined) return;
    const slider = document.querySelector("#xd-lam input[type=range]");
    slider.value = value;
    slider.dispatchEvent(new Event("input", { bubbles: true }));
  });

  return {
    ticket: () => ticket,
    edit: () => JSON.stringify(shown && { lam: shown.lam, image: shown.counterfactual }),
    clear: () => restart("Press Explain."),
    start: () => restart("Waiting for a turn…", 0),
    slide(value) {
      lam = value;
      draw();
    },
    receive(message) {
      if (message?.ticket !== ticket) return;
      state = message;
      draw();
    },
    failed() {
      const text = queueIsFull
        ? "The server is busy. Try again in a moment."
        : "The request failed: the server refused it, or the connection was lost.";
      say(text, undefined, true);
      document.body.dataset.xdState = "error";
    },
  };
})();
