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

  // In its own proportions, in the middle of a square.
  async function drawPicture(context, url, left, top) {
    const bitmap = await bitmapOf(url), scale = SIDE / Math.max(bitmap.width, bitmap.height);
    const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.max(1, Math.round(side * scale)));
    context.drawImage(bitmap, left + ((SIDE - width) >> 1), top + ((SIDE - height) >> 1), width, height);
  }

  async function striped(context, left, top, height, title, { record, pictures }, kind) {
    context.fillStyle = words.stripes[record[kind].labelled_as].colour;
    context.fillRect(left, top, SIDE, height);
    write(context, title, left + 8, top + 5, SIDE - 16, "#fff", "bold 13px");
    write(context, words.says(record, record[kind]), left + 8, top + 5 + LINE, SIDE - 16, "#fff");
    await drawPicture(context, pictures[kind].enlarged, left, top + height);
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
      if (evidence) await drawPicture(context, evidence, lefts[index], bottom);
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
