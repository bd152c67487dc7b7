// The heat map of layers by token, on a canvas: a table of that size would have
// tens of thousands of cells.

"use strict";

function heatMap(element, data) {
  const rows = data.layers.length;
  const columns = data.starts.length;
  if (!element || rows * columns === 0) return null;
  element.hidden = false;

  const floats = (base64) => new Float32Array(Uint8Array.from(atob(base64), (c) => c.charCodeAt(0)).buffer);
  const cells = { largest: floats(data.largest), smallest: floats(data.smallest) };
  const canvas = element.querySelector("canvas");
  const pen = canvas.getContext("2d");
  const left = 84, top = 8, axis = 22; // pixels for labels and arrows
  const rowHeight = Math.max(4, Math.min(26, Math.floor(420 / rows)));
  const mostArrows = 200; // more would only hide the cells that they mark
  let stop, picture;
  let cursor = cells.largest.reduce((best, v, i, all) => (v > all[best] ? i : best), 0);

  const mode = () => element.querySelector("input:checked").value;
  const colour = (name) => getComputedStyle(element).getPropertyValue(name).trim();
  const side = (v) => (v > stop.high ? 1 : v < stop.low && v > 0 ? -1 : 0);
  const x = (column) => left + Math.round((column * (canvas.clientWidth - left - top)) / columns);
  const y = (row) => top + row * rowHeight;
  const box = (i) => {
    const column = i % columns;
    return [x(column), y(Math.floor(i / columns)), Math.max(1, x(column + 1) - x(column)), rowHeight];
  };

  // A cell is marked whichever of its extremes is shown.
  function markOf(i) {
    if (cells.largest[i] === Infinity) return "✕";
    return side(cells.largest[i]) > 0 ? "▲" : side(cells.smallest[i]) < 0 ? "▼" : "";
  }

  // A figure is never rounded across an edge.
  function figure(v) {
    let digits = v >= 1e3 && v < 1e6 ? String(Math.round(v)).length : 3;
    while (side(Number(v.toPrecision(digits))) !== side(v)) digits++;
    const shown = Number(v.toPrecision(digits));
    return shown >= 1e6 || shown < 1e-3 ? shown.toExponential().replace("+", "") : String(shown);
  }

  function shades() {
    const stops = ["--cold", "--warm", "--hot"].map((name) => colour(name).match(/\w\w/g).map((hex) => parseInt(hex, 16)));
    return Array.from({ length: 65 }, (_, i) => {
      const half = Math.min(1, i >> 5);
      return `rgb(${stops[half].map((from, c) => from + (stops[half + 1][c] - from) * (i / 32 - half))})`;
    });
  }

  function drawCells() {
    const values = cells[mode()];
    const finite = values.filter((v) => v > 0 && v < Infinity).sort();
    const [least, most] = [finite[0] ?? 1, finite.at(-1) ?? 1];
    element.querySelectorAll(".scale span").forEach((end, i) => (end.textContent = figure([least, most][i])));
    const ramp = shades(), outside = colour("--outside"), marked = [];
    values.forEach((v, i) => {
      const mark = markOf(i);
      if (mark) marked.push([i, mark]);
      else if (v === 0) return;
      pen.fillStyle = mark ? outside : ramp[Math.round((64 * Math.log(v / least)) / (Math.log(most / least) || 1))];
      pen.fillRect(...box(i));
    });
    pen.textAlign = "center";
    pen.fillStyle = outside;
    pen.strokeStyle = colour("--ink");
    pen.lineWidth = 2;
    for (const [i, mark] of marked.length <= mostArrows ? marked : []) {
      const [cellX, cellY, width] = box(i);
      pen.strokeText(mark, cellX + width / 2, cellY + rowHeight / 2);
      pen.fillText(mark, cellX + width / 2, cellY + rowHeight / 2);
    }
  }

  function drawLabels() {
    pen.fillStyle = colour("--quiet");
    pen.textAlign = "right";
    const every = [1, 2, 5, 10].find((n) => n * rowHeight >= 14);
    for (let row = 0; row < rows; row++) {
      const crowded = rows - 1 - row < every * 0.7;
      if (row === rows - 1 || (row % every === 0 && !crowded)) pen.fillText(data.layers[row], left - 8, y(row + 0.5), left - 8);
    }
    pen.textAlign = "left";
    const step = Math.ceil((columns * 110) / (canvas.clientWidth - left));
    for (let column = 0; column < columns && x(column) < canvas.clientWidth - 70; column += step) {
      const [prompt, position] = data.starts[column];
      pen.fillRect(x(column), y(rows), 1, 16);
      pen.fillText(data.prompts > 1 ? `${prompt}: ${position}` : `token ${position}`, x(column) + 4, y(rows) + 12);
    }
  }

  function draw() {
    const height = y(rows) + axis;
    canvas.style.height = `${height}px`;
    canvas.width = Math.max(1, canvas.clientWidth * devicePixelRatio);
    canvas.height = height * devicePixelRatio;
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `12px ${getComputedStyle(element).fontFamily}`;
    pen.textBaseline = "middle";
    drawCells();
    drawLabels();
    picture = pen.getImageData(0, 0, canvas.width, canvas.height);
    moveTo(Math.floor(cursor / columns), cursor % columns);
  }

  function moveTo(row, column) {
    [row, column] = [Math.max(0, Math.min(rows - 1, row)), Math.max(0, Math.min(columns - 1, column))];
    cursor = row * columns + column;
    pen.putImageData(picture, 0, 0);
    const [cellX, cellY, width, height] = box(cursor);
    pen.lineWidth = 1.5;
    pen.strokeStyle = colour("--ink");
    pen.strokeRect(cellX - 2, cellY - 2, width + 4, height + 4);

    const extremes = ["largest", "smallest"].filter((name) => name === mode() || side(cells[name][cursor]) !== 0);
    const describe = (name) => `${name} ${figure(cells[name][cursor])}, ${["below", "inside", "above"][side(cells[name][cursor]) + 1]}`;
    const [prompt, position] = data.starts[column];
    const tokens = `${data.prompts > 1 ? `prompt ${prompt}, ` : ""}token ${position}`;
    let says = "no column, or only zeros";
    if (cells.largest[cursor] === Infinity) says = "NaN or inf";
    else if (cells.largest[cursor] > 0) says = `${extremes.map(describe).join("; ")} the window of ${stop.name}`;
    element.querySelector(".cell").textContent = `${data.layers[row]}, ${data.stride > 1 ? `${data.stride} tokens from ` : ""}${tokens}: ${says}`;
  }

  canvas.addEventListener("pointermove", (e) =>
    moveTo(Math.floor((e.offsetY - top) / rowHeight), Math.floor(((e.offsetX - left) * columns) / (x(columns) - left))),
  );
  canvas.addEventListener("keydown", (e) => {
    const moves = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1], Home: [0, -columns], End: [0, columns] };
    if (!moves[e.key]) return;
    e.preventDefault();
    moveTo(Math.floor(cursor / columns) + moves[e.key][0], (cursor % columns) + moves[e.key][1]);
  });
  element.addEventListener("change", draw);
  addEventListener("resize", draw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
  return {
    show(next) {
      stop = next;
      draw();
    },
  };
}
