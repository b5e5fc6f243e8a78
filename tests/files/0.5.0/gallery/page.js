// A result in words, from the table in `_words.json`. The page and its worker both use this.
globalThis.xdWords = (() => {
  const filled = (text, values) => text.replace(/\{(\w+)\}/g, (_, name) => values[name]);
  const words = {
    use: (table) => Object.assign(words, table),
    note: (code, values) => filled(words.notes[code].text, values),
    // It never rounds to a certainty that the classifier does not have.
    percent: (p) => (0 < p && p < 1 ? `${(100 * Math.min(0.999, Math.max(0.001, p))).toFixed(1)}%` : `${100 * p}%`),

    // From "smiling=yes" or a class's name to { label: whether it is wanted }.
    parse(target, labels) {
      const pair = (value) => (labels.includes(value) ? [value, true] : [value.replace(/=(yes|no)$/, ""), !value.endsWith("=no")]);
      return Object.fromEntries(target.map(pair));
    },
    describe(target, multilabel) {
      const text = ([label, on]) => (multilabel ? `${label}: ${on ? "yes" : "no"}` : on ? label : `not ${label}`);
      return Object.entries(target).map(text).join(", ");
    },
    answers: (labels, p) => words.describe(Object.fromEntries(labels.map((label) => [label, p[label] > 0.5])), true),
    says({ multilabel, settings }, { probabilities: p }) {
      return multilabel ? words.answers(Object.keys(settings.target), p) : Object.keys(p).reduce((a, b) => (p[b] > p[a] ? b : a));
    },

    verdict(kind, why = "why", values = {}) {
      const entry = words.verdicts[kind];
      return { genuine: kind === "genuine", reason: `${entry.title}: ${filled(entry[why], values)}`, kind, survived: values.survived ?? null };
    },
    // What else changed, and how the example was found.
    remarks(record, kind) {
      const { also_changed, probabilities } = record[kind], way = record.why?.[kind]?.found_by;
      const also = also_changed.length && filled(words.phrases.also_changed, { labels: words.answers(also_changed, probabilities) });
      return [also, way && filled(words.phrases.found_by, { way: words.found_by[way] ?? way })].filter(Boolean);
    },
    measures({ settings }, { closeness, validity, fidelity, fidelity_rise, verdict }) {
      const labels = Object.keys(settings.target).length, hundredths = Math.round(100 * fidelity_rise);
      const rise = `${hundredths < 0 ? "-" : "+"}${(Math.abs(hundredths) / 100).toFixed(2)}`, survived = verdict?.survived ?? null;
      const metric = (name, value, unit = "unit") => ({ ...words.metrics[name], value, unit: filled(words.metrics[name][unit], { labels, rise }) });
      return [
        metric("closeness", closeness.toFixed(1), settings.distance === "l2" ? "unit_l2" : "unit"),
        metric("validity", words.percent(validity), labels > 1 ? "unit_mean" : "unit"),
        metric("fidelity", fidelity.toFixed(2), verdict ? "unit_rise" : "unit"),
        survived !== null && metric("checks", filled(words.metrics.checks.value, { survived, checks: words.checks })),
      ].filter(Boolean);
    },
    caption({ settings, multilabel, original, why, mask }, locked) {
      const { target, lam, seed, method, steps, distance, hold_others } = settings;
      const hasOthers = multilabel && Object.keys(original.probabilities).length > Object.keys(target).length;
      const parts = [
        `Target: ${words.describe(target, multilabel)}`,
        `λ = ${lam}`,
        `seed ${seed}`,
        `${method} method`,
        (why?.counterfactual?.found_by ?? "editor") !== "editor" && `${steps} steps`,
        distance === "l2" && "L2 distance",
        hasOthers && `other labels ${hold_others ? "held" : "free"}`,
        mask && (locked ? "painted region locked" : "only the painted region may change"),
      ];
      return parts.filter(Boolean).join("  ·  ");
    },
  };
  return words;
})();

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

  function card(frame, kind) {
    const { title, meaning: text } = words.kinds[kind], figure = (...parts) => make("figure.xd-card", { "data-kind": kind }, make("h3", {}, title), ...parts);
    if (!frame) return figure(make("div.xd-stripe"), make("div.xd-blank"), make("figcaption", {}, meaning(text)));
    const { record, pictures } = frame, example = record[kind], stripe = words.stripes[example.labelled_as], says = words.says(record, example);
    return figure(
      make("div.xd-stripe", { style: `background: ${stripe.colour}` }, make("b", {}, stripe.title), make("span", {}, says)),
      picture(pictures[kind], `${title}: ${says}`),
      make("figcaption", {}, make("dl", {}, words.measures(record, example).map(measure)), meaning(text), example.verdict && verdict(record, kind)),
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
        return make("label.xd-card.xd-choice", {}, make("span.xd-small", {}, input, ` ${name}`), picture(pictures.counterfactual, name), make("span.xd-meaning", {}, `${title} ${distance} ${unit}.`));
      };
      return [
        make("h2", {}, "Other ways to the target"),
        meaning(`An alternative is the editor's change in another style, at λ = ${frames[0].record.settings.lam}. Choose one, and it takes the counterfactual's place on this page and in the downloads.`),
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

// The downloads of a site, made from the frames on show. The app's come from Python.
window.xdFiles = (() => {
  const words = xdWords, SIDE = 256, GAP = 16, STRIPE = 42, LINE = 19, INK = "#1f2430", FAINT = "#5b6372";
  const utf8 = (text) => new TextEncoder().encode(text);
  const bytesOf = async (...parts) => new Uint8Array(await new Blob(parts).arrayBuffer());
  const bitmapOf = async (url) => createImageBitmap(await (await fetch(url)).blob());
  const little = (size, ...values) => Uint8Array.from(values.flatMap((value) => Array.from({ length: size }, (_, byte) => Math.floor(value / 256 ** byte) % 256)));
  const big = (value) => little(4, value).reverse();
  const CRCS = Uint32Array.from({ length: 256 }, (_, byte) => [...Array(8)].reduce((crc) => (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0), byte));
  const crc32 = (bytes) => ~bytes.reduce((crc, byte) => CRCS[(crc ^ byte) & 255] ^ (crc >>> 8), -1) >>> 0;

  function sheet(width, height) {
    const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
    Object.assign(context, { fillStyle: "#fff", textBaseline: "top", imageSmoothingEnabled: false }).fillRect(0, 0, width, height);
    return context;
  }

  // Wraps the text, and returns where the next line goes.
  function write(context, text, left, top, width, colour = INK, font = "13px") {
    Object.assign(context, { fillStyle: colour, font: `${font} system-ui, sans-serif` });
    const lines = [];
    for (const word of text.split(/\s+/)) {
      const fits = lines.length && context.measureText(`${lines.at(-1)} ${word}`).width <= width;
      lines.push(fits ? `${lines.pop()} ${word}` : word);
    }
    lines.forEach((line, row) => context.fillText(line, left, top + row * LINE, width));
    return top + lines.length * LINE;
  }

  async function striped(context, left, top, height, title, { record, pictures }, kind) {
    context.fillStyle = words.stripes[record[kind].labelled_as].colour;
    context.fillRect(left, top, SIDE, height);
    write(context, title, left + 8, top + 5, SIDE - 16, "#fff", "bold 13px");
    write(context, words.says(record, record[kind]), left + 8, top + 5 + LINE, SIDE - 16, "#fff");
    context.drawImage(await bitmapOf(pictures[kind].enlarged), left, top + height, SIDE, SIDE);
  }

  function stripeHeight(columns) {
    const bottoms = columns.map(({ frame: { record }, kind }) => write(sheet(1, 1), words.says(record, record[kind]), 0, 0, SIDE - 16));
    return STRIPE - LINE + Math.max(...bottoms);
  }

  // The examples that a download holds, and its notes.
  function contents({ frame, others, choice }) {
    const own = Object.keys(frame.pictures).map((kind) => ({ name: kind, title: words.kinds[kind].title, frame, kind }));
    const more = others.map((each, index) => ({ name: `alternative_${index + 1}`, title: `Alternative ${index + 1}`, frame: each, kind: "counterfactual" }));
    return { columns: [...own, ...more], notes: choice ? [words.note("alternative", { number: choice })] : [] };
  }

  async function figure(shown, locked) {
    const { columns, notes } = contents(shown), width = GAP + columns.length * (SIDE + GAP), context = sheet(width, 2000);
    const stripe = stripeHeight(columns), lefts = columns.map((_, index) => GAP + index * (SIDE + GAP));
    let bottom = 0;
    write(context, words.caption(shown.frame.record, locked), GAP, 14, width - 2 * GAP, FAINT, "14px");
    for (const [index, { title, frame, kind }] of columns.entries()) {
      const { record } = frame, example = record[kind], verdict = words.verdicts[example.verdict?.kind], left = lefts[index];
      write(context, title, left, 52, SIDE, INK, "bold 16px");
      await striped(context, left, 76, stripe, words.stripes[example.labelled_as].title, frame, kind);
      let top = 84 + stripe + SIDE;
      for (const each of words.measures(record, example)) top = write(context, `${each.title} ${each.value} ${each.unit}`, left, top, SIDE);
      if (verdict) top = write(context, verdict.title, left, top, SIDE, verdict.colour, "bold 13px");
      bottom = Math.max(bottom, write(context, words.remarks(record, kind).join(" "), left, top, SIDE) + 8);
    }
    write(context, words.phrases.evidence, GAP, write(context, "Evidence", GAP, bottom, SIDE, INK, "bold 16px") + 8, SIDE);
    for (const [index, { frame, kind }] of columns.entries()) {
      const { evidence } = frame.pictures[kind];
      if (evidence) context.drawImage(await bitmapOf(evidence), lefts[index], bottom, SIDE, SIDE);
    }
    bottom += SIDE + GAP;
    for (const note of [...shown.frame.notes, ...notes]) bottom = write(context, note, GAP, bottom, width - 2 * GAP, FAINT);
    const trimmed = sheet(width, bottom + 8);
    trimmed.drawImage(context.canvas, 0, 0);
    return trimmed.canvas.convertToBlob();
  }

  // A canvas would add an alpha channel, which no classifier takes.
  async function png(url, channels) {
    const bitmap = await bitmapOf(url), { width, height } = bitmap, context = sheet(width, height), row = 1 + width * channels;
    context.drawImage(bitmap, 0, 0);
    const { data } = context.getImageData(0, 0, width, height);
    const source = (at, column = (at % row) - 1) => 4 * (Math.floor(at / row) * width + Math.floor(column / channels)) + (column % channels);
    const rows = new Uint8Array(height * row).map((_, at) => at % row && data[source(at)]);
    const packed = await new Response(new Blob([rows]).stream().pipeThrough(new CompressionStream("deflate"))).blob();
    const header = [big(width), big(height), little(1, 8, channels === 1 ? 0 : 2, 0, 0, 0)];
    const chunks = await Promise.all([["IHDR", ...header], ["IDAT", packed], ["IEND"]].map((parts) => bytesOf(...parts)));
    return new Blob([little(1, 137), "PNG\r\n\x1a\n", ...chunks.flatMap((chunk) => [big(chunk.length - 4), chunk, big(crc32(chunk))])]);
  }

  function safetensors(maps, shape) {
    const entry = ([name, { byteLength }], index) => [name, { dtype: "F32", shape, data_offsets: [index * byteLength, (index + 1) * byteLength] }];
    const header = utf8(JSON.stringify(Object.fromEntries(maps.map(entry))));
    return new Blob([little(8, header.length), header, ...maps.map(([, values]) => values)]);
  }

  async function zip(files) {
    const entries = [], directory = [];
    for (const [name, content] of Object.entries(files)) {
      const data = await bytesOf(content), offset = new Blob(entries).size;
      const about = [little(2, 20, 0, 0, 0, 33), little(4, crc32(data), data.length, data.length), little(2, name.length, 0)];
      entries.push("PK\x03\x04", ...about, name, data);
      directory.push("PK\x01\x02", little(2, 20), ...about, little(2, 0, 0, 0), little(4, 0, offset), name);
    }
    const count = Object.keys(files).length, sizes = [directory, entries].map((parts) => new Blob(parts).size);
    return new Blob([...entries, ...directory, "PK\x05\x06", little(2, 0, 0, count, count), little(4, ...sizes), little(2, 0)], { type: "application/zip" });
  }

  // The folder that `Result.load` opens.
  async function archive(shown, locked, { channels }) {
    const { columns, notes } = contents(shown), files = {}, maps = [];
    const record = { ...shown.frame.record, why: {}, notes: [...shown.frame.record.notes, ...notes] };
    for (const { name, frame, kind } of columns) {
      const { image, enlarged, values } = frame.pictures[kind];
      files[`${name}.png`] = await png(image, channels);
      files[`${name}_enlarged.png`] = await png(enlarged, channels);
      if (values) maps.push([name, values]);
      record[name] = { ...frame.record[kind], image: `${name}.png` };
      record.why[name] = { ...frame.record.why?.[kind], enlarged: `${name}_enlarged.png`, evidence: values && "evidence.safetensors" };
    }
    const { width, height } = await bitmapOf(shown.frame.pictures.original.image);
    if (maps.length) files["evidence.safetensors"] = safetensors(maps, [height, width]);
    if (record.mask) files[record.mask] = await png(shown.frame.mask, 1);
    return zip({ ...files, "figure.png": await figure(shown, locked), "result.json": JSON.stringify(record, null, 2) });
  }

  // 256 colours by median cut, and each pixel's index.
  function quantised({ data }) {
    const boxOf = (places) => {
      const ranges = [0, 1, 2].map((c) => places.reduce((most, at) => Math.max(most, Math.abs(data[at + c] - data[places[0] + c])), 0));
      return { places, channel: ranges.indexOf(Math.max(...ranges)), need: Math.max(...ranges) * Math.sqrt(places.length) };
    };
    const boxes = [boxOf(Uint32Array.from({ length: data.length / 4 }, (_, pixel) => 4 * pixel))];
    while (boxes.length < 256) {
      const { places, channel } = boxes.sort((a, b) => a.need - b.need).pop();
      places.sort((a, b) => data[a + channel] - data[b + channel]);
      boxes.push(boxOf(places.subarray(0, places.length >> 1)), boxOf(places.subarray(places.length >> 1)));
    }
    const indices = new Uint8Array(data.length / 4);
    boxes.forEach(({ places }, index) => places.forEach((at) => (indices[at / 4] = index)));
    const means = boxes.flatMap(({ places }) => [0, 1, 2].map((c) => places.reduce((total, at) => total + data[at + c], 0) / places.length));
    return [Uint8ClampedArray.from(means), indices];
  }

  // GIF's LZW, in its blocks of 255 bytes.
  function lzw([first, ...rest]) {
    const CLEAR = 256, bytes = [], table = new Map();
    let held = 0, bits = 0, prefix = first;
    function put(code) {
      [held, bits] = [held | (code << bits), bits + 32 - Math.clz32(table.size + 257)];
      for (; bits >= 8; [held, bits] = [held >> 8, bits - 8]) bytes.push(held & 255);
    }
    put(CLEAR);
    for (const index of rest) {
      const key = (prefix << 8) | index, known = table.get(key);
      if (!known) put(prefix), table.set(key, table.size + 258);
      if (table.size + 258 === 4096) put(CLEAR), table.clear();
      prefix = known ?? index;
    }
    put(prefix), table.set(-1), put(CLEAR + 1), bytes.push(held);
    const blocks = Array.from({ length: Math.ceil(bytes.length / 255) }, (_, block) => bytes.slice(255 * block, 255 * (block + 1)));
    return Uint8Array.from([8, ...blocks.flatMap((block) => [block.length, ...block]), 0]);
  }

  // The counterfactual as λ rises and falls again.
  async function animation({ frames }) {
    const kind = "counterfactual", stripe = stripeHeight(frames.map((frame) => ({ frame, kind }))), size = [SIDE, stripe + SIDE], images = [];
    for (const frame of frames) {
      const context = sheet(...size);
      await striped(context, 0, 0, stripe, `λ = ${frame.record.settings.lam}`, frame, kind);
      const [palette, indices] = quantised(context.getImageData(0, 0, ...size));
      images.push(new Blob([little(1, 0x21, 0xf9, 4, 0, 35, 0, 0, 0), ",", little(2, 0, 0, ...size), little(1, 0x87), palette, lzw(indices)]));
    }
    const head = ["GIF89a", little(2, ...size), little(1, 0x70, 0, 0, 0x21, 0xff, 11), "NETSCAPE2.0", little(1, 3, 1, 0, 0, 0)];
    return new Blob([...head, ...images, ...images.slice(1, -1).reverse(), ";"], { type: "image/gif" });
  }

  return { figure, archive, animation };
})();

// The request in the address, so that a link, a reload or Back gives the same result.
// An upload or a painted region never goes there. Only this tab's history remembers them.
window.xdAddress = (() => {
  const ALWAYS = ["model", "example", "lam", "seed"];
  const IF_CHANGED = ["face", "align", "method", "distance", "hold", "ablations", "compare", "lesson", "choice"];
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
      return { ...values, ...history.state?.xdPrivate, target: query.getAll("target"), hadUpload: query.has("upload") };
    },
    // A new step is one that Back undoes.
    write(request, defaults, isStep) {
      const [others, query] = [new URLSearchParams(location.search), own(request, defaults)];
      for (const key of [...ALWAYS, ...IF_CHANGED, "target", "upload"]) others.delete(key);
      const xdPrivate = { path: request.upload?.path, painted: request.painted, locked: request.locked };
      history[isStep ? "pushState" : "replaceState"]({ xdPrivate }, "", `?${new URLSearchParams([...others, ...query])}`);
      // A Space's own address is that of the page around it.
      if (parent !== window) parent.postMessage({ queryString: `${query}` }, "https://huggingface.co");
    },
  };
})();

// The results of one run. They live in the browser: moving λ picks among frames that have arrived.
// `onShown` is called when another result comes on show.
window.xdBoard = (onShown) => {
  const byId = (name) => document.getElementById(`xd-${name}`);
  const lamOf = (frame) => frame?.record.settings.lam;
  const SAME = "The picture is that of a lower λ: the classifier is sure enough, or this edit goes no further.";
  let state, shown, lam, choice;

  // A part is drawn again only from other values, since that takes the focus from whoever uses it.
  function fill(name, values = [], view = xdViews[name]) {
    const element = byId(name), before = element.xdValues;
    if (before?.length === values.length && values.every((value, index) => value === before[index])) return;
    const focused = element.contains(document.activeElement) && document.activeElement.dataset.lam;
    element.replaceChildren(...[values.length && view(...values)].flat().filter(Boolean));
    element.xdValues = values;
    if (focused) element.querySelector(`[data-lam="${focused}"]`)?.focus({ preventScroll: true });
  }

  function showForming() {
    for (const blank of byId("cards").querySelectorAll(".xd-blank")) {
      const url = state.forming[blank.parentElement.dataset.kind];
      blank.style.backgroundImage = url ? `url(${url})` : "";
    }
  }

  function followInFilm() {
    const film = byId("film");
    for (const mark of byId("sweep").querySelectorAll("[data-lam]")) {
      const current = Number(mark.dataset.lam) === lamOf(shown);
      mark.setAttribute("aria-current", current);
      if (current && film.contains(mark)) film.scrollLeft = mark.offsetLeft - (film.clientWidth - mark.clientWidth) / 2;
    }
  }

  const chosen = () => (lamOf(state.alternatives[choice - 1]) === lam ? state.alternatives[choice - 1] : undefined);
  const sweep = () => Object.values({ ...state.frames, ...(chosen() && { [lam]: chosen() }) }).sort((a, b) => lamOf(a) - lamOf(b));

  function showStatus(frames) {
    const pixels = (frame) => frame.pictures.counterfactual.image;
    const missing = shown && lamOf(shown) !== lam && `Press Explain for λ = ${lam}.`;
    const same = frames.some((frame) => 0 < lamOf(frame) && lamOf(frame) < lamOf(shown) && pixels(frame) === pixels(shown));
    const caption = shown && xdWords.caption(shown.record, state.locked);
    const words = [chosen() && `Alternative ${choice}`, caption, state.working || !shown ? state.status : missing || (same && SAME)];
    byId("status").textContent = state.error || words.filter(Boolean).join("  ·  ");
    byId("status").className = state.error ? "xd-error" : "";
    Object.assign(byId("progress"), { hidden: !state.working, value: state.fraction });
    const phase = state.error ? "error" : shown ? "done" : "idle";
    document.body.dataset.xdState = state.working ? "working" : phase;
  }

  function draw() {
    const gap = (frame) => Math.abs(lamOf(frame) - lam), before = shown, frames = sweep(), { alternatives } = state;
    [shown] = frames.toSorted((a, b) => gap(a) - gap(b));
    const other = !chosen() && state.comparisons[lamOf(shown)], hasChoices = shown && lamOf(shown) === lamOf(alternatives[0]);
    fill("cards", [shown]);
    for (const part of ["notes", "extra", "evidence", "changes"]) fill(part, shown && [shown]);
    fill("maps", state.maps && [state.maps]);
    fill("comparison", other ? [state.titles, shown, other] : []);
    fill("choices", hasChoices ? [state.frames[lamOf(shown)], ...alternatives] : []);
    for (const input of byId("choices").querySelectorAll("input")) input.checked = Number(input.value) === (chosen() ? choice : 0);
    fill("film", frames);
    fill("plot", shown && [...frames, ...alternatives], () => xdViews.plot(frames, alternatives));
    byId("more").hidden = !shown;
    byId("sweep").hidden = frames.length < 2;
    byId("animation").hidden = frames.length < 2 || state.working || Boolean(chosen());
    (shown ? followInFilm : showForming)();
    showStatus(frames);
    if (shown && shown !== before) onShown();
  }

  document.addEventListener("input", ({ target }) => {
    target.closest(".xd-wipe")?.style.setProperty("--wipe", `${target.value}%`);
    if (target.id === "xd-exact") byId("board").classList.toggle("xd-pixels", target.checked);
  });

  return {
    fill,
    // What a download is made from.
    shown() {
      const others = !chosen() && lamOf(shown) === lamOf(state.alternatives[0]) ? state.alternatives : [];
      return { lam: lamOf(shown), choice: chosen() ? choice : 0, token: state.token, frame: shown, frames: sweep(), others };
    },
    // `about` has the two models' `titles`, and whether the painted region is `locked`.
    restart(about) {
      const working = Boolean(about), status = working ? "Starting…" : "Press Explain.";
      state = { ...about, working, status, fraction: 0, frames: {}, alternatives: [], comparisons: {}, forming: {} };
      fill("preview");
      byId("failure").textContent = "";
      draw();
    },
    slide(...where) {
      [lam, choice] = where;
      if (state) draw();
    },
    receive({ frame, alternative, comparison, forming, done, ...rest }) {
      if (frame) state.frames[lamOf(frame)] = frame;
      if (alternative) state.alternatives.push(alternative);
      if (comparison) state.comparisons[lamOf(comparison)] = comparison;
      Object.assign(state.forming, forming);
      Object.assign(state, rest, done && { working: false });
      draw();
    },
  };
};

// A small canvas for drawing a digit or painting a region, by pointer or keyboard.
// `onChange` gets the strokes as a data URL, or "" once they are cleared.
window.xdPainter = (element, colour, brush, onChange, ground = "transparent") => {
  const canvas = element.querySelector("canvas");
  const cursor = element.querySelector(".xd-brush");
  const context = canvas.getContext("2d");
  const moves = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
  let at = [0.5, 0.5]; // in shares of the side
  let down = false;

  function moveTo(next) {
    if (down) {
      const { width, height } = canvas;
      Object.assign(context, { strokeStyle: colour, lineWidth: brush * width, lineCap: "round" });
      context.beginPath();
      context.moveTo(at[0] * width, at[1] * height);
      context.lineTo(next[0] * width + 0.01, next[1] * height);
      context.stroke();
    }
    at = next;
    const [left, top, width] = [...at, brush].map((share) => `${100 * share}%`);
    Object.assign(cursor.style, { left, top, width });
  }

  function press(pressed) {
    const lifted = down && !pressed;
    down = pressed;
    moveTo(at);
    if (lifted) onChange(canvas.toDataURL());
  }

  function place(event) {
    const box = canvas.getBoundingClientRect();
    moveTo([(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height]);
  }

  function reset([width, height] = [canvas.width, canvas.height], background, strokes) {
    Object.assign(canvas, { width, height });
    context.fillStyle = ground;
    context.fillRect(0, 0, width, height);
    if (background !== undefined) canvas.parentElement.style.backgroundImage = background;
    if (strokes) Object.assign(new Image(), { src: strokes, onload: ({ target }) => context.drawImage(target, 0, 0) });
    down = false;
    moveTo(at);
  }

  canvas.addEventListener("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    place(event);
    press(true);
  });
  canvas.addEventListener("pointermove", place);
  for (const end of ["pointerup", "pointercancel", "blur"]) {
    canvas.addEventListener(end, () => press(false));
  }
  canvas.addEventListener("keydown", (event) => {
    const move = moves[event.key];
    if (move) moveTo(at.map((share, axis) => Math.min(1, Math.max(0, share + move[axis] / 24))));
    else if (event.key === " ") press(!down);
    else return;
    event.preventDefault();
  });
  element.querySelector("button").addEventListener("click", () => {
    reset();
    onChange("");
  });
  reset([192, 192]);
  return { reset };
};

window.xdCamera = async (video) => {
  if (!navigator.mediaDevices) throw new Error("A browser lends its camera only to a page on HTTPS or localhost. Upload a picture instead.");
  return navigator.mediaDevices.getUserMedia({ video }).catch(({ name }) => {
    const cause = name === "NotAllowedError" ? "was refused: allow it for this page" : "is missing or in use: free it";
    throw new Error(`The camera ${cause}, or upload a picture.`);
  });
};

// The ways in which a picture arrives: chosen, dropped, pasted or taken.
window.xdPhotoSources = (onFile, onError) => {
  const box = document.getElementById("xd-photo");
  const [chooser, video, camera] = ["input", "video", "#xd-camera"].map((s) => box.querySelector(s));

  function stopCamera() {
    for (const track of video.srcObject?.getTracks() ?? []) track.stop();
    Object.assign(video, { srcObject: null, hidden: true });
    camera.textContent = "Camera";
  }

  function take(files, event) {
    if (!files?.length) return;
    event?.preventDefault();
    onFile(files[0]);
  }

  chooser.addEventListener("change", () => {
    take(chooser.files);
    chooser.value = ""; // or the same file could not be chosen again
  });
  document.addEventListener("paste", (event) => take(event.clipboardData.files, event));
  document.addEventListener("dragover", (event) => event.preventDefault());
  document.addEventListener("drop", (event) => take(event.dataTransfer.files, event));
  camera.addEventListener("click", async () => {
    if (video.videoWidth && video.srcObject) {
      const canvas = Object.assign(document.createElement("canvas"), { width: video.videoWidth, height: video.videoHeight });
      canvas.getContext("2d").drawImage(video, 0, 0);
      return canvas.toBlob((blob) => onFile(new File([blob], "camera.png")));
    }
    stopCamera();
    try {
      video.srcObject = await xdCamera({ width: 1280 });
      video.hidden = false;
      camera.textContent = "Take it";
    } catch (error) {
      onError(error.message);
    }
  });
  return { stopCamera };
};

// The live mirror: the camera's picture beside its counterfactual. No frame leaves this browser.
// `asking` gives the model and the request as they stand. `on` has `answers`, `frozen`, `closed` and `failed`.
window.xdMirror = (local, asking, on) => {
  const SHORTEST = 33; // milliseconds a frame: a camera is no faster
  const box = document.getElementById("xd-mirror"), status = box.querySelector("[role=status]");
  const video = Object.assign(document.createElement("video"), { muted: true, playsInline: true });
  const canvas = document.createElement("canvas");
  let session = null, isFreezing;

  function close() {
    if (!session) return;
    for (const track of video.srcObject?.getTracks() ?? []) track.stop();
    session = video.srcObject = null;
    box.hidden = true;
    on.closed();
  }

  function show({ images, answers, isLost }, model, { target }) {
    box.querySelectorAll("figure").forEach((figure, side) => {
      const canvas = figure.querySelector("canvas"), { width, height } = images[side];
      if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
      canvas.getContext("2d").putImageData(images[side], 0, 0);
      figure.querySelector("div").replaceChildren(...xdViews.answers(model, answers[side]));
    });
    const text = isLost ? "No face is in view." : target.length ? "Move, tick targets and slide λ." : "Tick a target.";
    if (status.textContent !== text) status.textContent = text;
    box.dataset.frames = Number(box.dataset.frames) + 1;
    if (!isLost) on.answers(answers[0]);
  }

  function sized() {
    return Object.assign(canvas, { width: video.videoWidth, height: video.videoHeight }).getContext("2d", { willReadFrequently: true });
  }

  // Chromium keeps the video frames that a canvas has drawn, so that is only the second choice.
  async function grabbed() {
    const { videoWidth: width, videoHeight: height } = video, photo = new ImageData(width, height), asRgba = { format: "RGBA" };
    let frame;
    try {
      frame = new VideoFrame(video);
      const isPlain = !frame.rotation && frame.visibleRect.width === width && frame.allocationSize(asRgba) === photo.data.length;
      if (isPlain && (await frame.copyTo(photo.data, asRgba))) return photo;
    } catch {
      // This browser has no VideoFrame, or none in RGBA.
    } finally {
      frame?.close();
    }
    const context = sized();
    context.drawImage(video, 0, 0);
    return context.getImageData(0, 0, width, height);
  }

  async function reflect(own) {
    let photo = await grabbed(); // the frame on show
    for (let isFirst = true; session === own && !isFreezing; isFirst = false) {
      const pause = new Promise((resolve) => (document.hidden ? requestAnimationFrame(resolve) : setTimeout(resolve, SHORTEST)));
      photo = await grabbed();
      const [model, { target, lam, seed, hold }] = asking();
      const result = await local("mirror", { photo, isFirst, model: model.name, target, lam, seed, hold });
      if (session === own) show(result, model, { target });
      await pause;
    }
    if (session !== own) return;
    sized().putImageData(photo, 0, 0);
    canvas.toBlob((blob) => session === own && (close(), on.frozen(new File([blob], "mirror.png"))));
  }

  async function open() {
    const own = (session = {}), isFace = asking()[0].framing === "face";
    Object.assign(box, { hidden: (isFreezing = false), className: isFace ? "xd-flipped" : "" }).dataset.frames = 0;
    for (const canvas of box.querySelectorAll("canvas")) canvas.width = canvas.height;
    status.textContent = "Starting the camera…";
    try {
      const stream = await xdCamera({ width: 640, facingMode: isFace ? "user" : "environment" });
      if (session !== own) return stream.getTracks().forEach((track) => track.stop());
      stream.getTracks()[0].onended = close;
      await Object.assign(video, { srcObject: stream }).play();
      await reflect(own);
    } catch (error) {
      if (session === own) close(), on.failed(error.message);
    }
  }

  document.getElementById("xd-unmirror").addEventListener("click", close);
  addEventListener("pagehide", close);
  return { open, close, freeze: () => (isFreezing = true), isOpen: () => Boolean(session) };
};

// The models in this browser: the page's side of `_site/scripts/worker.js`. Null if it cannot run them.
window.xdLocal = (root, { site, words, lams }) => {
  const SIMD = [0, 97, 115, 109, 1, 0, 0, 0, 1, 5, 1, 96, 0, 1, 123]; // a module with a type of 128 bits
  const needed = ["WebAssembly", "Worker", "OffscreenCanvas", "DecompressionStream"];
  if (!needed.every((name) => window[name]) || !WebAssembly.validate(Uint8Array.from(SIMD))) return null;
  const calls = new Map();
  let worker, count = 0;

  function showLoading({ done, total }) {
    const box = document.getElementById("xd-loading"), megabytes = (bytes) => (bytes / 1e6).toFixed(1);
    box.hidden = done >= total;
    box.querySelector("span").textContent = `Loading the model into your browser: ${megabytes(done)} of ${megabytes(total)} MB`;
    box.querySelector("progress").value = total && done / total;
  }

  function start() {
    worker = new Worker(new URL("runtime/worker.js", root), { type: "module" });
    worker.onmessage = ({ data: { id, loading, message, error, result } }) => {
      if (loading) return showLoading(loading);
      if (message) return calls.get(id)?.onMessage(message);
      if (error) calls.get(id)?.reject(new Error(error));
      else calls.get(id)?.resolve(result);
    };
    worker.onerror = () => {
      for (const { reject } of calls.values()) reject(new Error("The models could not be started. Check the connection, or try a newer browser."));
      worker.terminate();
      worker = null;
    };
    worker.postMessage({ action: "start", value: { ...site, words, lams } });
  }

  return (action, value, signal, onMessage) => {
    if (!worker) start();
    const id = ++count;
    worker.postMessage({ id, action, value });
    signal?.addEventListener("abort", () => worker?.postMessage({ id }));
    return new Promise((resolve, reject) => calls.set(id, { resolve, reject, onMessage })).finally(() => calls.delete(id));
  };
};

// The page has one request. Every control changes it through `change`, which cancels all work on
// the request before and clears what that showed. So an answer on screen is always to this one.
// The `source` of the answers is the app (server.js), or a site (stored.js).
window.xdPage = (catalogue, source) => {
  const page = document.getElementById("xd-page"), { make } = xdViews, words = xdWords.use(catalogue.words);
  const one = (selector) => page.querySelector(selector);
  const choice = (type, name, value, content) => make("label", {}, make("input", { type, name, value }), content);
  const PICTURE = ["model", "example", "upload", "align", "face"];
  const MOST_CHIPS = 10;
  // `upload` is { file, path }. The file stays here, so it outlives the connection and the server.
  const defaults = { ...catalogue.defaults, upload: null, lesson: "" };
  const board = xdBoard(() => isLaid && take("preview"));
  const photos = xdPhotoSources(takePhoto, tell);
  // White on black, like the model's data, so that it needs no aligning to be read.
  const digit = xdPainter(one(".xd-painter-digit"), "#fff", 0.09, (url) => {
    if (!url) return change({ upload: null, example: request.example || (examplesOf(request.model)[0] ?? "") });
    const bytes = Uint8Array.from(atob(url.split(",")[1]), (letter) => letter.charCodeAt(0));
    change({ upload: { file: new File([bytes], "drawing.png"), drawn: true }, example: "" });
  }, "#000");
  const region = xdPainter(one(".xd-painter-region"), "#f0f", 0.16, (painted) => change({ painted }));
  const mirror = xdMirror(source.local, () => [modelOf(), request], {
    answers: followCamera,
    frozen: (file) => (takePhoto(file), explain()),
    closed: () => (showMirror(), seen && (settleTarget(true), showTargets()), change({})),
    failed: tell,
  });

  let request = defaults;
  let seen = null; // what the source made of the request's picture, once it has said
  let looking = null; // the promise of that
  let offers = []; // the targets on offer, the default first
  let linked = null; // the targets that the address asks for, until they have been checked
  let isLaid = false; // whether the edit on show is laid onto the photo too
  let followed = 0; // when the offers last followed the camera
  const work = {}; // an AbortController for each kind
  const uploads = new Map(); // by path, for Back
  const modelOf = (name = request.model) => catalogue.models.find((model) => model.name === name);
  const lessonOf = (name) => catalogue.lessons.find((lesson) => lesson.name === name);
  const examplesOf = (model) => modelOf(model).examples.map(([name]) => name).filter((name) => source.hasExample(model, name));
  const isLive = () => source.canRun(request.model);
  const several = () => modelOf().several && isLive();
  const labelOf = (value) => Object.keys(words.parse([value], modelOf().labels))[0];
  const textOf = (value) => words.describe(words.parse([value], modelOf().labels), modelOf().several);
  const sent = () => ({ ...request, upload: undefined, photo: request.upload?.path ?? "", beside: modelOf().companion });

  function tell(text) {
    one("#xd-linked").textContent = text;
  }

  function begin(kind) {
    work[kind]?.abort();
    return (work[kind] = new AbortController()).signal;
  }

  function takePhoto(file) {
    if (isLive()) return change({ upload: { file }, example: "" });
    tell("This model shows stored results here, and takes no pictures. In the xaidiff app, it does.");
  }

  function change(patch, isVisit = false) {
    if (mirror.isOpen() && PICTURE.some((key) => key in patch)) mirror.close();
    const before = request, hadResult = document.body.dataset.xdState !== "idle";
    const differs = (key) => request[key] !== before[key];
    // A lesson's λ ends with the lesson.
    const lam = before.lam === lessonOf(before.lesson)?.request.lam ? defaults.lam : before.lam;
    request = { ...request, lesson: "", choice: 0, lam, ...patch };
    const isNew = PICTURE.some(differs);
    if (differs("example") || differs("upload")) request.face = patch.face ?? 0;
    if (isNew) request.painted = patch.painted ?? "";
    if (before.painted && !request.painted) region.reset();
    if (!isVisit) linked = null;
    tell("");
    isLaid = false;
    for (const kind of ["run", "download", "preview"]) begin(kind);
    board.restart();
    if (differs("model")) showModel();
    if (isNew || isVisit) look();
    else if (seen && !mirror.isOpen()) settleTarget();
    showRequest(!isVisit && (isNew || hadResult));
    if (seen) showStored();
  }

  function showStored() {
    if (!mirror.isOpen() && document.body.dataset.xdState === "idle" && source.isStored(sent())) explain();
  }

  function offersFor(p) {
    const { labels, several, learned } = modelOf();
    if (!isLive()) return source.storedTargets(request);
    const ranked = labels.toSorted((a, b) => p[b] - p[a]), isOffered = (label) => (source.isApp && !mirror.isOpen()) || learned.includes(label);
    return several ? labels.filter(isOffered).map((label) => `${label}=${p[label] > 0.5 ? "no" : "yes"}`) : ranked.slice(1).filter(isOffered);
  }

  // A chosen label stays chosen on another picture, and turns to the side that picture lacks.
  function settleTarget(orDefault = false, p = seen.probabilities) {
    offers = offersFor(p);
    const possible = offers.filter((value) => !request.compare || modelOf().shared.includes(labelOf(value)));
    const kept = possible.filter((value) => request.target.map(labelOf).includes(labelOf(value)));
    const target = kept.length || !(orDefault || request.compare) ? kept : possible.slice(0, 1);
    request = { ...request, target: several() ? target : target.slice(0, 1) };
  }

  // A link runs what it asks for, or says why not. It never runs another target.
  function followLink() {
    const { labels } = modelOf(), refused = linked.find((value) => !offers.includes(value));
    request = { ...request, target: refused === undefined ? linked : [] };
    linked = null;
    if (refused === undefined) return explain();
    const [[label, isWanted]] = Object.entries(words.parse([refused], labels)), p = seen.probabilities;
    const isMet = isWanted === (modelOf().several ? p[label] > 0.5 : labels.every((other) => p[other] <= p[label]));
    const cause = !labels.includes(label) ? "this model does not know" : isMet ? "this picture meets already" : "is not on offer here";
    tell(`The link asks for “${labels.includes(label) ? textOf(refused) : refused}”, which ${cause}. Choose another target.`);
  }

  // In the mirror a ticked target stays as it is, and the others offer what the picture lacks.
  function followCamera(p) {
    if (Date.now() - followed < 1000) return;
    if (!followed) settleTarget(true, p);
    const ticked = (value) => request.target.find((other) => labelOf(other) === labelOf(value));
    offers = modelOf().several ? offersFor(p).map((value) => ticked(value) ?? value) : modelOf().learned;
    followed = Date.now();
    if (`${offers}` !== one("#xd-target").xdOffers) showTargets(), showRequest();
  }

  async function fetchSeen(signal) {
    const { upload, example } = request;
    if (!upload && !example) throw new Error("Upload a picture to begin.");
    // Uploads expire, so one that is no longer fresh is sent again.
    if (upload?.file && !(upload.until > Date.now())) {
      upload.path = await source.upload(upload.file, signal);
      upload.until = Date.now() + 5 * 60_000;
      uploads.set(upload.path, upload);
    }
    return source.look(sent(), signal);
  }

  function look() {
    const signal = begin("look");
    seen = null;
    photos.stopCamera();
    if (!request.upload?.drawn) digit.reset();
    showSeen(make("p.xd-meaning", {}, "Looking…"));
    looking = fetchSeen(signal).then((answer) => {
      if (signal.aborted) return;
      seen = answer;
      settleTarget(true);
      if (linked) followLink();
      showSeen();
      showRequest();
      showStored();
    });
    looking.catch((error) => {
      if (signal.aborted) return;
      showSeen(make(request.upload || request.example ? "p.xd-error" : "p.xd-meaning", {}, error.message), true);
      if (linked) board.receive({ error: error.message });
    });
  }

  async function explain() {
    const signal = begin("run"), { title, beside } = modelOf();
    for (const kind of ["download", "preview"]) begin(kind);
    isLaid = false;
    board.restart({ titles: [title, beside], locked: request.locked });
    try {
      await looking.catch(() => signal.aborted || look());
      await looking;
      if (request.upload?.file && !signal.aborted) await fetchSeen(signal);
      if (!signal.aborted) await source.explain(sent(), signal, (message) => signal.aborted || board.receive(message));
    } catch (error) {
      if (request.upload) request.upload.until = 0;
      if (!signal.aborted) board.receive({ error: error.message, done: true });
    }
  }

  // An alternative has one λ, so any other brings the first result back.
  function slide(lam, choice = lam === request.lam ? request.choice : 0) {
    request = { ...request, lam, choice };
    if (!source.isApp && isLive()) source.local("slide", lam);
    showRequest();
  }

  async function take(kind, name) {
    const signal = begin(name ? "download" : "preview"), shown = board.shown();
    one("#xd-failure").textContent = "";
    try {
      if (request.upload?.file) await fetchSeen(signal);
      const content = await source.download({ ...sent(), lam: shown.lam, choice: shown.choice }, shown, kind, signal);
      if (signal.aborted) return;
      if (!name) return board.fill("preview", [content, shown]);
      const href = content instanceof Blob ? URL.createObjectURL(content) : content;
      make("a", { href, download: name }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    } catch (error) {
      if (!signal.aborted) one("#xd-failure").textContent = error.message;
    }
  }

  // A frame may be refused the clipboard, so the link can also be copied by hand.
  async function copyLink() {
    const link = xdAddress.link(source.page(), request, defaults);
    const left = [request.upload && "your picture", request.painted && "the painted region"].filter(Boolean);
    const without = left.length ? ` It does not hold ${left.join(" or ")}.` : "";
    const copied = await navigator.clipboard?.writeText(link).then(() => true, () => false);
    tell(copied ? `The link is copied.${without}` : `Copy this link: ${link}${without && `  ·${without}`}`);
  }

  function showModel() {
    const { name, examples, framing, beside, companion } = modelOf(), runsHere = Boolean(source.local && catalogue.site.models[name]);
    const thumbnail = ([example, src]) => choice("radio", "example", example, make("img", { src, alt: example }));
    one("#xd-examples").replaceChildren(...examples.filter(([example]) => source.hasExample(name, example)).map(thumbnail));
    one("#xd-examples-title").hidden = !one("#xd-examples").children.length;
    page.classList.toggle("xd-stored", !isLive());
    one("#xd-drawing").hidden = framing !== "digit";
    one("#xd-reflect").hidden = !runsHere || framing === "digit";
    one("#xd-compare").hidden = !beside || !source.canRun(companion);
    one("#xd-compare span").textContent = `Set beside: ${beside}`;
    if (runsHere && !source.isApp) source.local("prepare", name).catch((error) => tell(error.message));
  }

  function showMirror() {
    page.classList.toggle("xd-mirroring", mirror.isOpen());
    one("#xd-explain").textContent = mirror.isOpen() ? "Freeze and explain" : "Explain";
    followed = 0;
  }

  function showTargets() {
    const box = one("#xd-target"), focused = box.contains(document.activeElement) && labelOf(document.activeElement.value);
    const ordered = modelOf().several ? offers : offers.toSorted((a, b) => a.localeCompare(b, undefined, { numeric: true }));
    const chips = ordered.map((value) => choice(several() ? "checkbox" : "radio", "target", value, textOf(value)));
    const list = make("select", { name: "target", multiple: several(), "aria-label": "Target" }, offers.map((value) => make("option", { value }, textOf(value))));
    box.replaceChildren(...(chips.length > MOST_CHIPS ? [list] : chips));
    box.xdOffers = `${offers}`;
    [...box.querySelectorAll("input")].find(({ value }) => labelOf(value) === focused)?.focus();
  }

  function showSeen(message, failed = false) {
    const photo = one(".xd-frame img"), panel = one(".xd-seen");
    const hadFocus = document.activeElement?.name === "face" || panel.xdHadFocus;
    photo.hidden = !seen;
    panel.xdHadFocus = hadFocus && !seen;
    one("#xd-lay").hidden = !seen?.isPhoto;
    one("#xd-target").inert = one(".xd-painter-region").inert = !seen;
    if (failed) one("#xd-target").replaceChildren();
    if (!seen) return panel.replaceChildren(message), region.reset(undefined, "");
    photo.src = seen.photo;
    panel.replaceChildren(...xdViews.seen(modelOf(), seen, request.face));
    if (hadFocus) one("#xd-face :checked")?.focus();
    region.reset(seen.size, `url(${seen.image})`, request.painted);
    if (request.painted) one(".xd-painter-region").closest("details").open = true;
    showTargets();
  }

  function showRequest(isStep = false) {
    for (const input of page.querySelectorAll("input[name]:not([name=face], [name=choice])")) {
      const value = request[input.name];
      if (input.name === "target") input.checked = value.includes(input.value);
      else if (input.type === "number") input === document.activeElement || (input.value = value);
      else input.checked = input.type === "radio" ? input.value === String(value) : value;
    }
    for (const option of page.querySelectorAll("option")) option.selected = request.target.includes(option.value);
    one("#xd-lam input").value = one("#xd-lam output").value = request.lam;
    // The editor minimises no distance.
    one("#xd-distance").hidden = request.method === "fast" && request.distance === defaults.distance && modelOf().learned.length > 0;
    const lesson = lessonOf(request.lesson);
    one("#xd-lesson").hidden = !lesson;
    if (lesson) one("#xd-lesson").replaceChildren(make("b", {}, lesson.title), " ", lesson.text);
    board.slide(request.lam, request.choice);
    if (page.xdTouched && !source.isEmbedded) xdAddress.write(request, defaults, isStep);
  }

  // An upload stays, and so does an example that the other model has too.
  function switchTo(name) {
    const examples = examplesOf(name), upload = request.upload?.drawn || !source.canRun(name) ? null : request.upload;
    const example = upload ? "" : examples.includes(request.example) ? request.example : (examples[0] ?? "");
    const face = modelOf(name).framing === modelOf().framing && (upload || example === request.example) ? request.face : 0;
    return { model: name, example, upload, face, compare: false, ...(!source.canRun(name) && { align: true }) };
  }

  function onInput({ target: input }) {
    if (input.matches("#xd-lam input")) return slide(input.valueAsNumber);
    if (input.name === "choice") return slide(board.shown().lam, Number(input.value));
    if (input.name === "model") return change(switchTo(input.value));
    if (input.name === "example") return change({ example: input.value, upload: null });
    if (input.name === "target") {
      const target = [...one("#xd-target").querySelectorAll(":checked")].map(({ value }) => value);
      return change({ target, compare: request.compare && target.every((value) => modelOf().shared.includes(labelOf(value))) });
    }
    if (!(input.name in defaults)) return;
    change({ [input.name]: input.type === "checkbox" ? input.checked : xdAddress.typed(input.value, defaults[input.name]) });
  }

  // In one column, the results lie below the fold.
  function showResults() {
    if (matchMedia("(max-width: 960px)").matches) one("#xd-controls").scrollIntoView();
  }

  function onClick(event) {
    const { lam, download, lesson } = event.target.closest("[data-lam], [data-download], [data-lesson]")?.dataset ?? {}, { id } = event.target;
    if (lam) slide(Number(lam));
    if (download) event.preventDefault(), take(download, event.target.download);
    if (lesson) {
      change({ ...defaults, ...lessonOf(lesson).request, lesson });
      one("#xd-board").scrollIntoView({ block: "nearest" });
      explain();
    }
    if (id === "xd-lay") (isLaid = true), take("preview");
    if (id === "xd-copy") copyLink();
    if (id === "xd-reflect" && !mirror.isOpen()) photos.stopCamera(), mirror.open(), change({}), showMirror(), showResults();
    if (id === "xd-explain") mirror.isOpen() ? mirror.freeze() : (showRequest(), explain(), showResults());
  }

  function visit() {
    // The address of a page that embeds this one is that page's own.
    const { hadUpload, path, ...asked } = source.isEmbedded ? { target: [] } : xdAddress.read(defaults);
    const model = modelOf(asked.model) ?? catalogue.models[0], names = examplesOf(model.name);
    const upload = path && source.hasUpload(path) ? (uploads.get(path) ?? { path }) : null, known = Boolean(upload) || names.includes(asked.example);
    const lam = Math.round(10 * Math.min(1, Math.max(0, asked.lam ?? defaults.lam))) / 10 || 0;
    const picture = known ? { upload } : { example: names[0] ?? "", face: 0, lesson: "", painted: "" };
    const stored = !source.canRun(model.name) && { align: true, face: 0 };
    page.xdTouched = known;
    linked = known && asked.target.length ? asked.target : null;
    change({ ...defaults, ...asked, ...picture, ...stored, model: model.name, lam, compare: Boolean(asked.compare && model.beside) }, true);
    if (hadUpload && !upload) tell("This link was made for an uploaded picture, and links never hold one. An example is shown in its place.");
  }

  one("#xd-model").append(...catalogue.models.map(({ name, title }) => choice("radio", "model", name, title)));
  one("#xd-model").hidden = catalogue.models.length < 2;
  one("#xd-lessons .xd-row").append(...catalogue.lessons.map(({ name, title }) => make("button.xd-button", { type: "button", "data-lesson": name }, title)));
  one("#xd-lessons").hidden = !catalogue.lessons.length;
  const token = catalogue.workshop && new URLSearchParams(location.search).get("token");
  if (token) Object.assign(one("#xd-workshop"), { hidden: false, href: `your-model?${new URLSearchParams({ token })}` });
  // A page that nobody has touched keeps its plain address.
  for (const type of ["input", "click", "paste", "drop"]) document.addEventListener(type, () => (page.xdTouched = true), true);
  page.addEventListener("input", onInput);
  page.addEventListener("click", onClick);
  if (!source.isEmbedded) addEventListener("popstate", () => ((page.xdTouched = false), mirror.close(), visit()));
  // A page that is put away for the Back button must hold no connection. It resumes its run.
  addEventListener("pagehide", () => begin("run"));
  addEventListener("pageshow", ({ persisted }) => persisted && document.body.dataset.xdState === "working" && explain());
  visit();
};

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
      return local("lay", { ...withFile(request), edited, whole: kind === "photo" }, signal);
    },
  });
});
