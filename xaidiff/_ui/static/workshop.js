// The "Your model" tab. The server holds all state, so a reload only asks for it again.
(() => {
  const token = new URLSearchParams(location.search).get("token");
  const [one, all] = [(query, root = document) => root.querySelector(query), (query) => [...document.querySelectorAll(query)]];
  const made = (tag, properties, ...children) => {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children);
    return element;
  };
  const address = (route, query = {}) => `${location.pathname}/${route}?${new URLSearchParams({ ...query, token })}`;
  const form = one("form");
  const STATES = { new: "", running: "Working…", done: "Done.", failed: "It found a problem: see below.", stopped: "Stopped. Press the button to go on." };
  const seen = {};
  const changed = (name, value) => seen[name] !== (seen[name] = JSON.stringify(value));

  async function call(route, query, sent) {
    const answer = await fetch(address(route, query), sent && { method: "POST", body: JSON.stringify(sent) });
    const content = await answer.json();
    if (!answer.ok) throw new Error(content.error);
    return content;
  }

  const trial = { box: one("#trial"), pictures: [], asked: 0 };
  async function explain() {
    const [mine, name] = [++trial.asked, one("#pictures :checked")?.value];
    if (!name) return;
    one(".state", trial.box).textContent = STATES.running;
    const asked = { name, target: one("#target").value, lam: Number(one("#lam").value) };
    const result = await call("explain", {}, asked).catch((error) => ({ error: error.message }));
    if (mine !== trial.asked) return;
    one(".state", trial.box).textContent = "";
    one(".error", trial.box).textContent = result.error ?? "";
    one(".command", trial.box).textContent = result.command ?? "";
    one("#cards").innerHTML = result.cards ?? "";
  }

  async function showPictures() {
    const choose = (picture) => () => {
      one("#target").replaceChildren(...picture.targets.map((value) => made("option", { value }, value)));
      explain();
    };
    const choices = (await call("pictures")).map((picture) =>
      made("label", {}, made("input", { type: "radio", name: "picture", value: picture.name, onchange: choose(picture) }), made("img", { src: picture.image, alt: picture.name })),
    );
    one("#pictures").replaceChildren(...choices);
    one("#cards").replaceChildren();
  }

  function show(state) {
    const busy = Object.values(state.steps).some((step) => step.state === "running");
    for (const box of all(".step")) {
      const step = state.steps[box.dataset.step];
      const [running, bar] = [step.state === "running", one("progress", box)];
      box.dataset.state = step.state;
      one(".start", box).disabled = busy;
      one(".cancel", box).hidden = bar.hidden = !running;
      step.share === null ? bar.removeAttribute("value") : (bar.value = step.share);
      if (!changed(box.dataset.step, [step.state, step.command, step.log])) continue;
      one(".state", box).textContent = STATES[step.state];
      one(".command", box).textContent = step.command;
      Object.assign(one(".log", box), { textContent: step.log, scrollTop: 1e6 });
    }
    for (const part of all("[data-needs]")) part.hidden = !(part.dataset.needs === "fitted" ? state.fitted : state.reasons.length);
    for (const file of all("[data-file]")) {
      const [name, version] = [file.dataset.file, state.files[file.dataset.file]];
      file.closest("figure").hidden = !version;
      if (changed(`file ${name}`, version) && version) file.src = address("file", { name, version });
    }
    if (changed("reasons", state.reasons)) {
      const ticked = state.form.unwanted.split(",");
      const box = ({ number }) => made("input", { type: "checkbox", name: "unwanted", value: number, checked: ticked.includes(`${number}`) });
      one("#reasons").replaceChildren(...state.reasons.map((reason) => made("label", { className: "tick" }, box(reason), `${reason.number}. ${reason.words}`)));
    }
    if (state.fitted && state.steps.fit.state !== "running" && changed("fitted", state.fitted)) {
      showPictures().catch((error) => (one(".error", trial.box).textContent = error.message));
    }
  }

  async function refresh(first) {
    try {
      const state = await call("state");
      for (const [name, value] of first ? Object.entries(state.form) : []) {
        const input = one(`.fields [name="${name}"]`);
        if (input && value) input[input.type === "checkbox" ? "checked" : "value"] = value;
      }
      show(state);
      one("#lost").textContent = "";
      document.body.dataset.ready = "";
    } catch {
      one("#lost").textContent = "The app does not answer here. Start it again, and open the address that it prints: your work is kept.";
    }
    setTimeout(refresh, 1000);
  }

  for (const box of all(".step")) {
    one(".cancel", box).onclick = () => call("cancel", {}, {});
    one(".start", box).onclick = async () => {
      const data = new FormData(form);
      const sent = { ...Object.fromEntries(data), unwanted: data.getAll("unwanted").join(), step: box.dataset.step };
      one(".error", box).textContent = "";
      await call("start", {}, sent).then(show, (error) => (one(".error", box).textContent = error.message));
    };
  }
  for (const input of all("[data-path]")) {
    input.oninput = input.onfocus = async () => {
      const paths = await call("paths", { typed: input.value }).catch(() => []);
      one("#paths").replaceChildren(...paths.map((value) => made("option", { value })));
    };
  }
  for (const link of all("[data-download]")) link.href = address("download", { name: link.dataset.download });
  one("#examples").href = `./?${new URLSearchParams({ token })}`;
  one("#lam").oninput = (event) => (one("#lam-shown").value = event.target.value);
  one("#lam").onchange = one("#target").onchange = explain;
  form.onsubmit = (event) => event.preventDefault();
  refresh(true);
})();
