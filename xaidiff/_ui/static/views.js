// From results to elements. A frame is one λ's { record, pictures, notes }; its record is result.json.
// Text only ever becomes a text node, so a label or a file's name stays text.
window.xdViews = (() => {
  const words = xdWords;
  const MAIN = ["original", "counterfactual", "affirmative", "adversarial"];
  const MAPS = [
    ["grad_cam", "Grad-CAM", "Where its last layers find the present label."],
    ["integrated_gradients", "Integrated gradients", "What each pixel adds to the present label, counted from plain grey."],
  ];
  const VALIDITIES = [0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999, 0.9999];
  const LISTED_LABELS = 8, LISTED_CLASSES = 3;

  // "tag.class.class", its attributes and its children. What is false or missing is left out.
  const maker = (space) => (name, attributes = {}, ...children) => {
    const [tag, ...classes] = name.split("."), element = document.createElementNS(`http://www.w3.org/${space}`, tag);
    if (classes.length) element.classList.add(...classes);
    for (const [key, value] of Object.entries(attributes)) if (value !== false && value !== undefined) element.setAttribute(key, value);
    element.append(...children.flat(2).filter(Boolean));
    return element;
  };
  const make = maker("1999/xhtml"), draw = maker("2000/svg");

  const grid = (...cards) => make("div.xd-cards", {}, ...cards);
  const meaning = (...text) => make("p.xd-meaning", {}, ...text);
  const small = (title, content, text) => make("figure.xd-card", {}, make("h3.xd-small", {}, title), content, make("figcaption.xd-meaning", {}, text));
  const map = (src, alt) => make("img.xd-map", { src, alt });
  const notes = (texts) => texts.map((text) => make("p.xd-note", {}, text));
  // The sharp picture, and the exact pixels that a switch shows in its place.
  const picture = ({ image, enlarged }, alt) => [make("img.xd-sharp", { src: enlarged, alt }), make("img.xd-exact", { src: image, alt })];

  function wipe(before, after) {
    const handle = make("input", { type: "range", value: 50, "aria-label": "Wipe between before and after" });
    return make("div.xd-wipe", {}, make("img", { src: after, alt: "After" }), make("img", { src: before, alt: "Before" }), handle);
  }

  function measure({ title, arrow, hint, value, unit }) {
    const name = make("dt", {}, `${title} `, make("span", { role: "img", "aria-label": hint }, arrow));
    return make("div", { title: hint }, name, make("dd", {}, make("b", {}, value), " ", make("small", {}, unit)));
  }

  function verdict(record, kind) {
    const { kind: outcome, reason } = record[kind].verdict, { title, colour } = words.verdicts[outcome];
    const text = [reason.slice(reason.indexOf(":") + 1), ...words.remarks(record, kind)].join(" ");
    return make("p.xd-verdict", { "data-verdict": outcome, style: `--verdict: ${colour}` }, make("b", {}, `${title}:`), text);
  }

  const summary = (why) => why?.summary && make("p.xd-summary", {}, make("b", {}, why.summary), " ", make("small", {}, words.earnings(why.changes)));

  function card(frame, kind) {
    const { title, meaning: text } = words.kinds[kind], figure = (...parts) => make("figure.xd-card", { "data-kind": kind }, make("h3", {}, title), ...parts);
    if (!frame) return figure(make("div.xd-stripe"), make("div.xd-blank"), make("figcaption", {}, meaning(text)));
    const { record, pictures } = frame, example = record[kind], stripe = words.stripes[example.labelled_as], says = words.says(record, example);
    return figure(
      make("div.xd-stripe", { style: `background: ${stripe.colour}` }, make("b", {}, stripe.title), make("span", {}, says)),
      picture(pictures[kind], `${title}: ${says}`),
      make("figcaption", {}, make("dl", {}, words.measures(record, example).map(measure)), summary(record.why?.[kind]), meaning(text), example.verdict && verdict(record, kind)),
    );
  }

  function change({ pictures }, kind) {
    const { change: src, gain } = pictures[kind], from = kind === "affirmative" ? "counterfactual" : "original";
    const text = `Change from the ${from}, ${gain > 1 ? `amplified ×${gain}` : "not amplified"}. Grey is no change.`;
    return small(words.kinds[kind].title, make("img", { src, alt: `Difference map of the ${kind}` }), text);
  }

  function finding({ record, pictures }) {
    const { rim } = pictures.counterfactual, share = (part) => `${Math.round(100 * part)}%`;
    if (!record.counterfactual.valid) return "has not changed its mind.";
    if (record.mask) return "changes its mind within the allowed region, but may rely on more than that.";
    if (rim > 0.5) return `relies on the background: ${share(rim)} of its evidence lies at the picture's edge.`;
    return `relies on the subject: ${share(1 - rim)} of its evidence lies away from the edge.`;
  }

  function plot(frames, others) {
    const records = frames.map(({ record }) => record), [first] = records, marks = others.map(({ record }) => record.counterfactual);
    const furthest = Math.max(1, ...[first.adversarial, ...marks, ...records.map((each) => each.counterfactual)].map((each) => each.closeness));
    const step = [0.2, 0.5, 1, 2, 5, 10, 20, 50, 100].find((each) => 5 * each >= furthest), count = Math.ceil(furthest / step);
    const odds = (p) => Math.log(p / (1 - p)), [low, high] = [VALIDITIES[0], VALIDITIES.at(-1)];
    const x = (closeness) => 60 + (372 * closeness) / (count * step);
    const y = (p) => 200 - (180 * (odds(Math.min(high, Math.max(low, p))) - odds(low))) / (odds(high) - odds(low));
    const at = ({ closeness, validity }) => [x(closeness), y(validity)];
    const text = (content, left, top, anchor = "end", transform) => draw("text", { x: left, y: top, "text-anchor": anchor, transform }, content);
    const mark = (name, example, d, ...label) => draw(`g.${name}`, { transform: `translate(${at(example)})` }, draw("path", { d }), text(...label));
    // A mean over labels need not cross the boundary at exactly 50%, nor one class among many.
    const isExact = (first.multilabel || Object.keys(first.original.probabilities).length === 2) && Object.keys(first.settings.target).length === 1;
    return draw(
      "svg.xd-plot",
      { viewBox: "-18 0 468 246", role: "img", "aria-label": "Validity against closeness for each λ" },
      VALIDITIES.map((p) => [draw(`line.xd-${p === 0.5 ? "boundary" : "grid"}`, { x1: 60, x2: 432, y1: y(p), y2: y(p) }), text(`${+(100 * p).toFixed(2)}%`, 54, y(p) + 4)]),
      text(isExact ? "decision boundary" : "50%: about the decision boundary", 432, y(0.5) + 13),
      Array.from({ length: count + 1 }, (_, tick) => text(`${+(tick * step).toFixed(1)}`, x(tick * step), 217, "middle")),
      text(`Closeness in ${words.measures(first, first.original)[0].unit} (lower is closer)`, 246, 235, "middle"),
      text(Object.keys(first.settings.target).length > 1 ? "Validity, mean of the targets" : "Validity", 0, 0, "middle", "translate(-5 110) rotate(-90)"),
      draw("polyline", { points: records.map((each) => at(each.counterfactual)).join(" ") }),
      records.map(({ settings: { lam }, counterfactual }) => draw("circle", { "data-lam": lam, cx: at(counterfactual)[0], cy: at(counterfactual)[1], r: 4 }, draw("title", {}, `λ = ${lam}`))),
      marks.map((each, index) => mark("xd-other", each, "M0 -6L6 0L0 6L-6 0z", `alternative ${index + 1}`, 6, index ? -10 : 18)),
      first.why?.adversarial?.found_by && mark("xd-attack", first.adversarial, "M-5 -5L5 5M5 -5L-5 5", "adversarial", -6, -10, "start"),
    );
  }

  // One bar for each of the classifier's answers.
  function answers({ labels, several }, p) {
    const ranked = labels.toSorted((a, b) => p[b] - p[a]);
    const listed = several ? (labels.length > LISTED_LABELS ? ranked.slice(0, LISTED_LABELS) : labels) : ranked.slice(0, LISTED_CLASSES);
    return listed.map((label) => {
      const [text, share] = several ? [words.answers([label], p), Math.max(p[label], 1 - p[label])] : [label, p[label]];
      return make("div.xd-says", { style: `--share: ${share.toFixed(3)}` }, make("span", { title: text }, text), " ", make("span", {}, words.percent(share)));
    });
  }

  return {
    MAIN,
    make,
    plot,
    answers,
    notes: (frame) => notes(frame.notes),
    cards: (frame) => grid(MAIN.map((kind) => card(frame, kind))),
    extra: (frame) => frame.record.without_validity && grid(card(frame, "without_closeness"), card(frame, "without_validity")),
    evidence: ({ pictures }) => [
      small("Evidence", map(pictures.counterfactual.evidence, "The evidence map of the counterfactual"), words.phrases.evidence),
      small("Evidence, going back", map(pictures.affirmative.evidence, "The evidence map of the affirmative"), "The same for the affirmative."),
    ],
    maps: (found) => MAPS.map(([key, name, text]) => small(name, found[key] && map(found[key], `${name} of the original`), found[key] ? text : "This classifier gives no such map for this picture.")),

    changes(frame) {
      const { original, counterfactual } = frame.pictures;
      return grid(small("Before and after", wipe(original.enlarged, counterfactual.enlarged), "Drag: the original is on the left."), MAIN.slice(1).map((kind) => change(frame, kind)));
    },

    comparison(titles, ...frames) {
      const cell = (label, content) => make("figure.xd-card", {}, make("figcaption.xd-small", {}, label), content);
      const sides = frames.map((frame, side) => {
        const { record, pictures: { counterfactual } } = frame, name = titles[side];
        const text = make("p.xd-finding", {}, make("b", {}, name[0].toUpperCase() + name.slice(1)), ` says “${words.says(record, record.original)}”, and ${finding(frame)}`);
        const now = cell(`Now it says “${words.says(record, record.counterfactual)}”`, picture(counterfactual, `The counterfactual for ${name}`));
        return { text, now, evidence: cell("Its evidence, in red", map(counterfactual.evidence, `The evidence for ${name}`)) };
      });
      const [ours, theirs] = sides;
      return make("div.xd-cards.xd-pairs", {}, ours.text, theirs.text, ours.now, ours.evidence, theirs.evidence, theirs.now);
    },

    film(...frames) {
      const button = ({ record: { settings, counterfactual }, pictures }) => {
        const { colour, title } = words.stripes[counterfactual.labelled_as];
        const attributes = { type: "button", "data-lam": settings.lam, style: `--stripe: ${colour}`, title: `Seed ${settings.seed}, ${counterfactual.closeness.toFixed(1)} grey levels` };
        return make("button", attributes, make("img", { src: pictures.counterfactual.enlarged, alt: title }), `λ ${settings.lam}`, make("small", {}, words.percent(counterfactual.validity)));
      };
      return frames.map(button);
    },

    choices(...frames) {
      const choice = ({ record, pictures }, value) => {
        const name = value ? `Alternative ${value}` : "The first result", { title, value: distance, unit } = words.measures(record, record.counterfactual)[0];
        const input = make("input", { type: "radio", name: "choice", value, "aria-label": name });
        return make("label.xd-card.xd-choice", {}, make("span.xd-small", {}, input, ` ${name}`), picture(pictures.counterfactual, name), make("span.xd-meaning", {}, `${record.why?.counterfactual?.summary ?? ""} ${title} ${distance} ${unit}.`.trim()));
      };
      return [
        make("h2", {}, "Other ways to the target"),
        meaning(`An alternative changes other features, or draws the change in another style, at λ = ${frames[0].record.settings.lam}. Choose one, and it takes the counterfactual's place on this page and in the downloads.`),
        make("div.xd-cards", { role: "radiogroup", "aria-label": "Which counterfactual?" }, frames.map(choice)),
      ];
    },

    preview: ([before, after], { lam, choice }) => [
      wipe(before, after),
      meaning(`Preview ${choice ? `of alternative ${choice}` : `at λ = ${lam}`}. The metrics do not describe this picture.`),
      make("a.xd-button", { href: "#", "data-download": "photo", download: "edited.png" }, "This photo, in full"),
    ],

    seen(model, seen, face) {
      const thumbnail = (src, index) => make("label", {}, make("input", { type: "radio", name: "face", value: index + 1, checked: index + 1 === (face || 1) }), make("img", { src, alt: `Face ${index + 1}` }));
      const which = [make("h2.xd-small.xd-wide", { id: "xd-which" }, "Which face?"), make("div.xd-thumbnails", { id: "xd-face", role: "radiogroup", "aria-labelledby": "xd-which" }, seen.faces.map(thumbnail))];
      const says = make("div", {}, make("h2.xd-small", {}, "It sees this, and says"), answers(model, seen.probabilities));
      return [make("img", { src: seen.image, alt: "What the model sees" }), says, ...notes(seen.notes), ...(seen.faces.length > 1 ? which : [])];
    },
  };
})();
