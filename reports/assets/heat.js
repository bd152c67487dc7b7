// The heat map of layers by token, on a canvas: a table of that size would have
// tens of thousands of cells. A cell is one site over one stretch of tokens. A tile
// is what gets painted: of the cells that share its pixels, it shows the worst.

"use strict";

function heatMap(element, data) {
  const columns = data.stretches.length;
  if (!element || columns === 0) return null;
  element.hidden = false;

  const floats = (base64) => new Float32Array(Uint8Array.from(atob(base64), (c) => c.charCodeAt(0)).buffer);
  const values = { largest: floats(data.largest.values), smallest: floats(data.smallest.values) };
  const canvas = element.querySelector("canvas");
  const pen = canvas.getContext("2d");
  const left = 78, top = 8, axis = 22; // pixels for labels and arrows
  const leastTile = 3, finger = 14; // pixels
  const mostArrows = 200; // more would only hide the tiles that they mark
  let layers, limits, mode, rowHeight, width, across; // across counts the tiles in a row
  let cursor; // the row and column that the reader went to, or else the worst

  const colour = (name) => getComputedStyle(element).getPropertyValue(name).trim();
  const range = (from, to) => Array.from({ length: to - from }, (_, i) => from + i);
  const clamp = (v, count) => Math.max(0, Math.min(count - 1, Math.floor(v)));
  const siteOf = (cell) => data.sites[Math.floor(cell / columns)];
  const side = (v, cell) => (v > limits.high ? 1 : v < limits.low && v > 0 && siteOf(cell).lower ? -1 : 0);

  const x = (tile) => left + Math.round((tile * width) / across);
  const y = (row) => top + row * rowHeight;
  const tileOf = (column) => Math.floor((column * across) / columns);
  const firstColumn = (tile) => Math.ceil((tile * columns) / across);
  const startsPrompt = (column) => column === 0 || data.stretches[column][0] !== data.stretches[column - 1][0];
  const promptStarts = range(0, columns).filter(startsPrompt);

  // A cell is marked whichever of its extremes is shown.
  const marks = ["", "▼", "▲", "✕"];
  function severity(cell) {
    if (values.largest[cell] === Infinity) return 3;
    if (side(values.largest[cell], cell) > 0) return 2;
    return side(values.smallest[cell], cell) < 0 ? 1 : 0;
  }

  function worse(a, b) {
    if (severity(a) !== severity(b)) return severity(a) > severity(b) ? a : b;
    if (mode === "largest") return values.largest[b] > values.largest[a] ? b : a;
    return (values.smallest[b] || Infinity) < (values.smallest[a] || Infinity) ? b : a;
  }

  function worstCell(row, from, to) {
    let worst = layers[row].sites[0] * columns + from;
    for (const site of layers[row].sites) {
      for (let column = from; column < to; column++) worst = worse(worst, site * columns + column);
    }
    return worst;
  }

  // A figure is never rounded across an edge.
  function figure(v, cell) {
    let digits = v >= 1e3 && v < 1e6 ? String(Math.round(v)).length : 3;
    while (side(Number(v.toPrecision(digits)), cell) !== side(v, cell)) digits++;
    const shown = Number(v.toPrecision(digits));
    return shown >= 1e6 || shown < 1e-3 ? shown.toExponential().replace("+", "") : String(shown);
  }

  function shades() {
    const channels = (name) => colour(name).match(/\w\w/g).map((hex) => parseInt(hex, 16));
    const stops = ["--cold", "--warm", "--hot"].map(channels);
    return range(0, 65).map((i) => {
      const half = Math.min(1, i >> 5);
      return `rgb(${stops[half].map((from, c) => from + (stops[half + 1][c] - from) * (i / 32 - half))})`;
    });
  }

  // Returns the least and the most that the shades stand for, and says so in the legend.
  function scale(tiles) {
    const shown = values[mode];
    const finite = tiles.map(({ cell }) => cell).filter((cell) => shown[cell] > 0 && shown[cell] < Infinity);
    finite.sort((a, b) => shown[a] - shown[b]);
    const ends = [finite[0], finite.at(-1)];
    element.querySelectorAll(".scale span").forEach((label, i) => {
      label.textContent = finite.length ? figure(shown[ends[i]], ends[i]) : "";
    });
    return ends.map((cell) => shown[cell]);
  }

  function drawTiles() {
    const tiles = layers.flatMap((_, row) =>
      range(0, across).map((tile) => ({ row, tile, cell: worstCell(row, firstColumn(tile), firstColumn(tile + 1)) })),
    );
    const [least, most] = scale(tiles);
    const ramp = shades();
    const outside = colour("--outside");
    // A gap parts the prompts, unless there would be more gaps than picture.
    const parted = new Set(promptStarts.length * 4 < across ? promptStarts.map(tileOf) : []);
    for (const { row, tile, cell } of tiles) {
      const v = values[mode][cell];
      if (v === 0 && !severity(cell)) continue;
      const shade = Math.round((64 * Math.log(v / least)) / (Math.log(most / least) || 1));
      pen.fillStyle = severity(cell) ? outside : ramp[shade];
      pen.fillRect(x(tile), y(row), x(tile + 1) - x(tile) - parted.has(tile + 1), rowHeight);
    }
    const marked = tiles.filter(({ cell }) => severity(cell));
    pen.textAlign = "center";
    pen.fillStyle = outside;
    pen.strokeStyle = colour("--ink");
    pen.lineWidth = 2;
    for (const { row, tile, cell } of marked.length <= mostArrows ? marked : []) {
      pen.strokeText(marks[severity(cell)], x(tile + 0.5), y(row + 0.5));
      pen.fillText(marks[severity(cell)], x(tile + 0.5), y(row + 0.5));
    }
  }

  function drawLabels() {
    const rows = layers.length;
    pen.fillStyle = colour("--quiet");
    pen.textAlign = "right";
    const every = [1, 2, 5, 10].find((n) => n * rowHeight >= 14);
    layers.forEach(({ name }, row) => {
      const crowded = rows - 1 - row < every * 0.7;
      if (row === rows - 1 || (row % every === 0 && !crowded)) pen.fillText(name, left - 8, y(row + 0.5), left - 8);
    });
    pen.textAlign = "left";
    const several = promptStarts.length > 1;
    let free = 0; // where the next label may start
    for (const column of several ? promptStarts : range(0, columns)) {
      const [prompt, , position] = data.stretches[column];
      const text = several ? `prompt ${prompt}` : `token ${position}`;
      const from = x(tileOf(column));
      const to = from + 4 + pen.measureText(text).width;
      if (from < free || to > canvas.clientWidth) continue;
      pen.fillRect(from, y(rows), 1, 16);
      pen.fillText(text, from + 4, y(rows) + 12);
      free = to + (several ? 2 : 40);
    }
  }

  function draw() {
    mode = element.querySelector("input:checked").value;
    rowHeight = Math.max(4, Math.min(26, Math.floor(420 / layers.length)));
    width = Math.max(leastTile, canvas.clientWidth - left - top);
    across = Math.min(columns, Math.floor(width / leastTile));
    const height = y(layers.length) + axis;
    canvas.style.height = `${height}px`;
    canvas.width = Math.max(1, canvas.clientWidth * devicePixelRatio);
    canvas.height = height * devicePixelRatio;
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `12px ${getComputedStyle(element).fontFamily}`;
    pen.textBaseline = "middle";
    drawTiles();
    drawLabels();
    showCursor();
  }

  function place() {
    if (cursor) return cursor;
    const cells = layers.map((_, row) => worstCell(row, 0, columns));
    const cell = cells.reduce(worse);
    return { row: cells.indexOf(cell), column: cell % columns };
  }

  function showCursor() {
    const { row, column } = place();
    const tile = tileOf(column);
    Object.assign(element.querySelector(".cursor").style, {
      left: `${x(tile)}px`, top: `${y(row)}px`, width: `${x(tile + 1) - x(tile)}px`, height: `${rowHeight}px`,
    });
    element.querySelector(".cell").textContent = describe(worstCell(row, column, column + 1));
  }

  function describe(cell) {
    const [prompt, lastPrompt, first, last] = data.stretches[cell % columns];
    const several = prompt !== lastPrompt;
    const tokens = first === last ? `token ${first}` : `tokens ${first} to ${last}`;
    const ofPrompt = data.prompts > 1 || promptStarts.length > 1 ? `prompt ${prompt}, ` : "";
    const where = `${siteOf(cell).name}, ${several ? `prompts ${prompt} to ${lastPrompt}` : ofPrompt + tokens}`;
    const inPrompt = (name) => (several ? ` in prompt ${prompt + data[name].prompts[cell]}` : "");
    if (values.largest[cell] === Infinity) return `${where}: NaN or inf${inPrompt("largest")}`;
    if (values.largest[cell] === 0) return `${where}: no column, or only zeros`;
    const says = (name) => {
      const v = values[name][cell];
      const sides = ["below", v < limits.low ? "not above" : "inside", "above"];
      return `${name} ${figure(v, cell)}${inPrompt(name)}, ${sides[side(v, cell) + 1]}`;
    };
    const worthSaying = (name) => name === mode || side(values[name][cell], cell) === (name === "largest" ? 1 : -1);
    return `${where}: ${["largest", "smallest"].filter(worthSaying).map(says).join("; ")} the window of ${limits.name}`;
  }

  // A finger covers several narrow tiles, and gets the worst of them.
  function point(e) {
    const reach = e.pointerType === "touch" ? Math.max(0, finger - width / across) / 2 : 0;
    const tileAt = (offset) => clamp(((offset - left) * across) / width, across);
    const row = clamp((e.offsetY - top) / rowHeight, layers.length);
    const cell = worstCell(row, firstColumn(tileAt(e.offsetX - reach)), firstColumn(tileAt(e.offsetX + reach) + 1));
    cursor = { row, column: cell % columns };
    showCursor();
  }

  const moves = {
    ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1], Home: [0, -columns], End: [0, columns],
  };
  function step(e) {
    if (!moves[e.key]) return;
    e.preventDefault();
    const { row, column } = place();
    cursor = { row: clamp(row + moves[e.key][0], layers.length), column: clamp(column + moves[e.key][1], columns) };
    showCursor();
  }

  canvas.addEventListener("pointerdown", point);
  canvas.addEventListener("pointermove", point);
  canvas.addEventListener("keydown", step);
  element.addEventListener("change", () => {
    cursor = null;
    draw();
  });
  addEventListener("resize", draw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
  return {
    show(view, stop) {
      if (layers !== data.views[view].layers) cursor = null;
      layers = data.views[view].layers;
      limits = data.views[view].window ?? stop;
      draw();
    },
  };
}
