// The "Your model" tab. The server holds all state, so a reload only asks for it again.
(() => {
  const token = new URLSearchParams(location.search).get("token");
  const one = (query, root = document) => root.querySelector(query);
  const all = (query, root = document) => [...root.querySelectorAll(query)];
  const made = (tag, properties, ...children) => {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children);
    return element;
  };
  const address = (route, query = {}) =>
    `${location.pathname}/${route}?${new URLSearchParams({ ...query, token })}`;
  const form = one("form");
  const STATES = {
    running: "Working…",
    done: "Done.",
    failed: "It found a problem: see below.",
    stopped: "Stopped.",
    unknown: "Unknown: the app does not answer.",
  };
  const seen = {};
  const changed = (name, value) => seen[name] !== (seen[name] = JSON.stringify(value));
  const cards = new Map();
  let runs = [];

  async function call(route, sent) {
    const answer = await fetch(
      address(route),
      sent && { method: "POST", body: JSON.stringify(sent) },
    );
    const content = await answer.json();
    if (!answer.ok) throw new Error(content.error);
    return content;
  }

  // An error appears in the step of the button that caused it.
  async function act(button, route, sent) {
    const error = one(".error", button.closest(".step"));
    error.textContent = "";
    try {
      await call(route, sent);
      show(await call("state"));
      return true;
    } catch (failure) {
      error.textContent = failure.message;
      error.scrollIntoView({ block: "nearest" });
    }
  }

  async function start(button, source) {
    const [data, step] = [new FormData(form), button.dataset.start];
    const sent = {
      ...Object.fromEntries(data),
      unwanted: data.getAll("unwanted").join(),
      step,
      source,
    };
    if (await act(button, "start", sent))
      one(`[data-step="${step}"] .run`).scrollIntoView({ block: "nearest" });
  }

  function newCard(run) {
    const card = one("template").content.firstElementChild.cloneNode(true);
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
    return cards.set(run.name, card).get(run.name);
  }

  function showRun(run) {
    const [card, running] = [cards.get(run.name) ?? newCard(run), run.state === "running"];
    if (!changed(run.name, run)) return;
    card.dataset.state = run.state;
    for (const name of ["title", "command", "log"]) one(`.${name}`, card).textContent = run[name];
    one(".log", card).scrollTop = 1e6;
    one(".state", card).textContent = STATES[run.state];
    one(".cancel", card).hidden = one("progress", card).hidden = !running;
    one(".download", card).hidden = running || !(run.shown || run.fitted);
    const again = one('[data-start="audit"]', card);
    if (again) again.hidden = one(".download", card).hidden;
    const shown = one(".shown", card);
    if (shown) shown.hidden = !run.shown;
    if (run.shown && changed(`file ${run.name}`, run.shown))
      shown.src = address("file", { run: run.name, version: run.shown });
  }

  // The latest run is chosen whenever the choice changes.
  function offer(select, offered) {
    if (
      !changed(
        select.id,
        offered.map((run) => [run.name, run.fitted]),
      )
    )
      return;
    select.replaceChildren(...offered.map((run) => made("option", { value: run.name }, run.title)));
    select.onchange();
  }

  function show(state) {
    runs = state.runs;
    for (const [name, card] of cards) {
      if (runs.some((run) => run.name === name)) continue;
      card.remove();
      cards.delete(name);
    }
    runs.toReversed().forEach(showRun);
    offer(
      one("#audits"),
      runs.filter((run) => run.reasons.length),
    );
    offer(
      one("#editors"),
      runs.filter((run) => run.fitted && run.state !== "running"),
    );
    const busy = runs.some((run) => ["running", "unknown"].includes(run.state));
    for (const button of all("[data-start], .delete")) button.disabled = busy;
    one('[data-step="repair"] .start').disabled ||= !one("#audits").value;
  }

  one("#audits").onchange = () => {
    const reasons = runs.find((run) => run.name === one("#audits").value)?.reasons ?? [];
    const tick = ({ number, words }) =>
      made(
        "label",
        { className: "tick" },
        made("input", { type: "checkbox", name: "unwanted", value: number }),
        `${number}. ${words}`,
      );
    one("#reasons").replaceChildren(...reasons.map(tick));
    one("#repairable").hidden = !(one("#no-reasons").hidden = reasons.length > 0);
  };

  const trial = { box: one("#trial"), asked: 0, next: 0 };
  async function explain() {
    const [mine, name] = [++trial.asked, one("#pictures :checked")?.value];
    if (!name) return;
    one(".state", trial.box).textContent = STATES.running;
    const asked = {
      run: one("#editors").value,
      name: JSON.parse(name),
      target: one("#target").value,
      lam: Number(one("#lam").value),
    };
    const result = await call("explain", asked).catch((error) => ({ error: error.message }));
    if (mine !== trial.asked) return;
    one(".state", trial.box).textContent = "";
    one(".error", trial.box).textContent = result.error ?? "";
    one(".command", trial.box).textContent = result.command ?? "";
    one("#cards").innerHTML = result.cards ?? "";
  }

  async function morePictures() {
    const choose = (picture) => () => {
      one("#target").replaceChildren(
        ...picture.targets.map((value) => made("option", { value }, value)),
      );
      explain();
    };
    const choice = (picture) =>
      made(
        "label",
        {},
        made("input", {
          type: "radio",
          name: "picture",
          value: JSON.stringify(picture.name),
          onchange: choose(picture),
        }),
        made("img", { src: picture.image, alt: picture.name }),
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
    one("#more").hidden = !(trial.next = page.next);
  }

  one("#editors").onchange = () => {
    trial.box.hidden = !one("#editors").value;
    trial.next = 0;
    for (const part of all("#pictures, #cards, .command", trial.box)) part.replaceChildren();
    if (!trial.box.hidden) morePictures();
  };

  async function browse(input, kind, typed) {
    const { folder, folders, files } = await call("paths", { typed });
    const entry = (text, onclick) =>
      made("button", { type: "button", className: "quiet", onclick }, text);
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

  async function refresh() {
    try {
      const state = await call("state");
      for (const [name, value] of "ready" in document.body.dataset
        ? []
        : Object.entries(state.form)) {
        const input = one(`.fields [name="${name}"]`);
        if (input && value) input[input.type === "checkbox" ? "checked" : "value"] = value;
      }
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
    setTimeout(refresh, 1000);
  }

  for (const button of all(".start"))
    button.onclick = () =>
      start(button, button.dataset.start === "repair" ? one("#audits").value : null);
  for (const button of all("[data-browse]")) {
    const input = form.elements[button.dataset.browse];
    button.onclick = () =>
      browse(input, button.dataset.kind, input.value || form.elements.model.value);
  }
  one("#close").onclick = () => one("dialog").close();
  one("#more").onclick = morePictures;
  one("#examples").href = `./?${new URLSearchParams({ token })}`;
  one("#lam").oninput = (event) => (one("#lam-shown").value = event.target.value);
  one("#lam").onchange = one("#target").onchange = explain;
  form.onsubmit = (event) => event.preventDefault();
  refresh();
})();
