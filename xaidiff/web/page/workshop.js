// The browser's side of the workshop: the tab "Your model" of xaidiff's app. There, the person who
// started the server runs commands on their own classifier and folder of images.
//
// The tab is a form in front of four commands, called steps:
// - check looks for mistakes in the class names and preprocessing that the user has entered;
// - audit finds its reasons, which are the things that it relies on, such as a watermark;
// - repair fine-tunes a copy to ignore the reasons that the user ticks;
// - fit trains an editor, a network that edits an image to change the classifier's answer.
//
// A run is one execution of a step, and has a card with its state, its log and its report. A run's
// `shown` is the time at which its report (for a fit, a preview picture) last changed. Its `fitted`
// is the time at which its editor last changed. Each is set only if the run has that file. The
// trial, at the end of the tab, tries an editor on one picture. It offers the picture's `targets`:
// answers that the classifier does not give it now, toward which it can be edited.
//
// The server holds all state, so this script only polls it and displays it, and a reload loses no
// run. The routes are in `app/workshop/routes.py`. Each needs the secret token of this page's URL.

(() => {
  const token = new URLSearchParams(location.search).get("token");
  const one = (query, root = document) => root.querySelector(query);
  const all = (query, root = document) => [...root.querySelectorAll(query)];
  const make = (tag, properties, ...children) => {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children);
    return element;
  };
  const address = (route, query = {}) =>
    `${location.pathname}/${route}?${new URLSearchParams({ ...query, token })}`;
  const form = one("form");
  const POLL_MILLISECONDS = 1000;
  const STATES = {
    running: "Working…",
    done: "Done.",
    failed: "It found a problem: see below.",
    stopped: "Stopped.",
    unknown: "Unknown: the app does not answer.",
  };
  const cards = new Map(); // by the run's name
  let runs = []; // the latest first
  const lastValues = {};

  // Returns whether a value differs from the one that was last given under this name.
  function changed(name, value) {
    const previous = lastValues[name];
    lastValues[name] = JSON.stringify(value);
    return lastValues[name] !== previous;
  }

  // Resolves to a route's JSON answer. With a body the request is a POST, and otherwise a GET.
  async function call(route, body) {
    const options = body ? { method: "POST", body: JSON.stringify(body) } : {};
    const answer = await fetch(address(route), options);
    const content = await answer.json();
    if (!answer.ok) throw new Error(content.error);
    return content;
  }

  // Posts a button's action, shows the new state, and resolves to whether that worked.
  // An error appears in the step that holds the button.
  async function act(button, route, body) {
    const error = one(".error", button.closest(".step"));
    error.textContent = "";
    try {
      await call(route, body);
      show(await call("state"));
      return true;
    } catch (failure) {
      error.textContent = failure.message;
      error.scrollIntoView({ block: "nearest" });
      return false;
    }
  }

  // Starts a button's step with the form's values. `source` may name an earlier run, whose
  // classifier and images are then used. `unwanted` lists the numbers of the reasons that were
  // ticked for a repair.
  async function start(button, source) {
    const data = new FormData(form);
    const step = button.dataset.start;
    const body = {
      ...Object.fromEntries(data),
      unwanted: data.getAll("unwanted").join(),
      step,
      source,
    };
    const hasStarted = await act(button, "start", body);
    if (hasStarted) one(`[data-step="${step}"] .run`).scrollIntoView({ block: "nearest" });
  }

  // Adds a run's card at the top of its step, and folds up the older ones.
  function newCard(run) {
    const card = one("template").content.firstElementChild.cloneNode(true);
    // `data-for` lists the steps whose cards have this part. `data-start` is a button's step.
    for (const part of all("[data-for]", card))
      if (!part.dataset.for.includes(run.step)) part.remove();
    for (const button of all("[data-start]", card)) button.onclick = () => start(button, run.name);
    one(".cancel", card).onclick = (event) => act(event.target, "cancel", {});
    one(".delete", card).onclick = (event) => {
      if (confirm(`Delete this ${run.step} and its files for good?`))
        act(event.target, "delete", { run: run.name });
    };
    Object.assign(one(".download", card), {
      href: address("download", { run: run.name }),
      download: `${run.name}.zip`,
    });
    const list = one(`[data-step="${run.step}"] .runs`);
    for (const older of list.children) older.open = false;
    list.prepend(card);
    cards.set(run.name, card);
    return card;
  }

  function showRun(run) {
    const card = cards.get(run.name) ?? newCard(run);
    const running = run.state === "running";
    if (!changed(run.name, run)) return;
    card.dataset.state = run.state;
    for (const name of ["title", "command", "log"]) one(`.${name}`, card).textContent = run[name];
    one(".log", card).scrollTop = 1e6; // to its end
    one(".state", card).textContent = STATES[run.state];
    one(".cancel", card).hidden = !running;
    one("progress", card).hidden = !running;
    const hasResult = !running && Boolean(run.shown || run.fitted);
    one(".download", card).hidden = !hasResult;
    const auditButton = one('[data-start="audit"]', card);
    if (auditButton) auditButton.hidden = !hasResult;
    const report = one(".shown", card);
    if (report) report.hidden = !run.shown;
    if (run.shown && changed(`file ${run.name}`, run.shown)) {
      report.src = address("file", { run: run.name, version: run.shown });
    }
  }

  // Lists these runs in a menu. Whenever the list changes, the latest run is selected.
  function offer(select, offered) {
    const versions = offered.map((run) => [run.name, run.fitted]);
    if (!changed(select.id, versions)) return;
    select.replaceChildren(...offered.map((run) => make("option", { value: run.name }, run.title)));
    select.onchange();
  }

  // Displays the server's state. Only one run may go on at a time.
  function show(state) {
    runs = state.runs;
    for (const [name, card] of cards) {
      if (runs.some((run) => run.name === name)) continue;
      card.remove();
      cards.delete(name);
    }
    runs.toReversed().forEach(showRun);
    const withReasons = runs.filter((run) => run.reasons.length);
    const withEditor = runs.filter((run) => run.fitted && run.state !== "running");
    offer(one("#audits"), withReasons);
    offer(one("#editors"), withEditor);
    const busy = runs.some((run) => ["running", "unknown"].includes(run.state));
    for (const button of all("[data-start], .delete")) button.disabled = busy;
    one('[data-step="repair"] .start').disabled ||= !one("#audits").value;
  }

  // Choosing an audit lists its reasons, to be ticked for a repair.
  one("#audits").onchange = () => {
    const reasons = runs.find((run) => run.name === one("#audits").value)?.reasons ?? [];
    const tick = ({ number, words }) =>
      make(
        "label",
        { className: "tick" },
        make("input", { type: "checkbox", name: "unwanted", value: number }),
        `${number}. ${words}`,
      );
    one("#reasons").replaceChildren(...reasons.map(tick));
    const hasReasons = reasons.length > 0;
    one("#repairable").hidden = !hasReasons;
    one("#no-reasons").hidden = hasReasons;
  };

  // `requests` counts the calls of `explain`, and `next` is the index of the first picture that
  // has not been listed yet.
  const trial = { box: one("#trial"), requests: 0, next: 0 };

  // Has the chosen picture edited toward the target, which is the answer that the user wants.
  // `lam` runs from 0 (stay close to the picture) to 1 (convince the classifier).
  async function explain() {
    const requestNumber = ++trial.requests;
    const name = one("#pictures :checked")?.value;
    if (!name) return;
    one(".state", trial.box).textContent = STATES.running;
    const asked = {
      run: one("#editors").value,
      name: JSON.parse(name),
      target: one("#target").value,
      lam: Number(one("#lam").value),
    };
    const result = await call("explain", asked).catch((error) => ({ error: error.message }));
    if (requestNumber !== trial.requests) return; // a later request has replaced this one
    one(".state", trial.box).textContent = "";
    one(".error", trial.box).textContent = result.error ?? "";
    one(".command", trial.box).textContent = result.command ?? "";
    // The server sends the original and its edits as ready-made HTML.
    one("#cards").innerHTML = result.cards ?? "";
  }

  // Adds the next few of the folder's pictures to those that the trial offers.
  async function morePictures() {
    const choose = (picture) => () => {
      one("#target").replaceChildren(
        ...picture.targets.map((value) => make("option", { value }, value)),
      );
      explain();
    };
    const choice = (picture) =>
      make(
        "label",
        {},
        make("input", {
          type: "radio",
          name: "picture",
          value: JSON.stringify(picture.name),
          onchange: choose(picture),
        }),
        make("img", { src: picture.image, alt: picture.name }),
      );
    const run = one("#editors").value;
    one("#more").hidden = true;
    const page = await call("pictures", { run, start: trial.next }).catch((error) => ({
      error: error.message,
      pictures: [],
    }));
    if (run !== one("#editors").value) return;
    one(".error", trial.box).textContent = page.error ?? "";
    one("#pictures").append(...page.pictures.map(choice));
    trial.next = page.next;
    one("#more").hidden = !page.next;
  }

  // Choosing an editor starts the trial anew.
  one("#editors").onchange = () => {
    trial.box.hidden = !one("#editors").value;
    trial.next = 0;
    for (const part of all("#pictures, #cards, .command", trial.box)) part.replaceChildren();
    if (!trial.box.hidden) morePictures();
  };

  // Shows the server's folder at the path `typed` in a dialog, to pick a path for an input.
  // `kind` is "file" if a file is wanted. Otherwise a folder is.
  async function browse(input, kind, typed) {
    const { folder, folders, files } = await call("paths", { typed });
    const entry = (text, onclick) =>
      make("button", { type: "button", className: "quiet", onclick }, text);
    const choose = (path) => () => {
      input.value = path;
      one("dialog").close();
    };
    one("#here").textContent = folder;
    one("#entries").replaceChildren(
      ...["..", ...folders].map((name) =>
        entry(`${name}/`, () => browse(input, kind, `${folder}/${name}`)),
      ),
      ...(kind === "file" ? files : []).map((name) => entry(name, choose(`${folder}/${name}`))),
    );
    Object.assign(one("#this-folder"), { hidden: kind === "file", onclick: choose(folder) });
    if (!one("dialog").open) one("dialog").showModal();
  }

  // Puts the values that the server remembers into the form.
  function restoreForm(values) {
    for (const [name, value] of Object.entries(values)) {
      const input = one(`.fields [name="${name}"]`);
      if (!input || !value) continue;
      if (input.type === "checkbox") input.checked = value;
      else input.value = value;
    }
  }

  // Fetches and shows the server's state, and schedules the next fetch.
  async function refresh() {
    try {
      const state = await call("state");
      const isFirstAnswer = !("ready" in document.body.dataset);
      if (isFirstAnswer) restoreForm(state.form);
      show(state);
      one("#lost").textContent = "";
      document.body.dataset.ready = "";
    } catch {
      show({
        runs: runs.map((run) => (run.state === "running" ? { ...run, state: "unknown" } : run)),
      });
      one("#lost").textContent =
        "The app does not answer here. Start it again, and open the address that it prints: your work is kept.";
    }
    setTimeout(refresh, POLL_MILLISECONDS);
  }

  for (const button of all(".start")) {
    const needsAudit = button.dataset.start === "repair";
    button.onclick = () => start(button, needsAudit ? one("#audits").value : null);
  }
  for (const button of all("[data-browse]")) {
    const input = form.elements[button.dataset.browse];
    button.onclick = () =>
      browse(input, button.dataset.kind, input.value || form.elements.model.value);
  }
  one("#close").onclick = () => one("dialog").close();
  one("#more").onclick = morePictures;
  one("#examples").href = `./?${new URLSearchParams({ token })}`;
  one("#lam").oninput = (event) => (one("#lam-shown").value = event.target.value);
  one("#lam").onchange = explain;
  one("#target").onchange = explain;
  form.onsubmit = (event) => event.preventDefault();
  refresh();
})();
