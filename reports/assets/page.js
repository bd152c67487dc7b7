// The slider, the choice of a role, and the buttons that sort and copy. Every count and verdict
// comes with the page, for each stop of the slider; this only puts them in their places.

const live = JSON.parse(document.getElementById("live").textContent);
const slider = document.getElementById("prescale");

const sections = [...document.querySelectorAll("section")].map((element, i) => ({
  element,
  run: live.runs[i],
  choice: element.querySelector("select"),
  plots: [
    element.querySelector(".view > svg"),
    ...[...element.querySelectorAll("template")].map((template) => template.content.firstElementChild),
  ],
  rows: [...element.querySelectorAll(".inputs tbody tr")], // in the order of run.outside, however they are sorted
  heat: heatMap(element.querySelector(".heat"), live.runs[i].heat),
}));

function showStop() {
  const stop = live.stops[slider.value];
  slider.setAttribute("aria-valuetext", stop.name);
  document.getElementById("stop").textContent = stop.name;
  document.getElementById("edges").textContent = stop.edges;
  document.getElementById("summary").textContent = stop.summary;
  sections.forEach(showSection);
}

function showSection({ element, run, choice, plots, rows, heat }) {
  const at = slider.value;
  const stop = live.stops[at];
  element.querySelector(".at-stop").textContent = run.verdicts[at];
  element.querySelector(".view").replaceChildren(plots[choice.selectedIndex]);
  moveBand(plots[choice.selectedIndex], stop);
  rows.forEach((row, i) => showCounts(row, run.outside[at][i], stop));
  heat?.show(choice.selectedIndex, stop);
}

function moveBand(plot, stop) {
  const band = plot.querySelector(".band.live");
  if (!band) return; // the plot is not of inputs
  band.setAttribute("y", stop.band[0]);
  band.setAttribute("height", stop.band[1]);
  plot.querySelector(".window").textContent = stop.name;
  for (const tip of plot.querySelectorAll(".tip.live")) {
    const value = Number(tip.dataset.value);
    tip.classList.toggle("out", tip.classList.contains("top") ? value > stop.high : value < stop.low);
  }
}

function showCounts(row, counts, stop) {
  const strip = row.querySelector(".band");
  strip.setAttribute("x", stop.strip[0]);
  strip.setAttribute("width", stop.strip[1]);
  row.querySelector(".max").classList.toggle("out", counts[1] > 0);
  row.querySelectorAll(".below, .above").forEach((cell, side) => {
    cell.textContent = counts[side];
    cell.classList.toggle("out", counts[side] > 0 && !cell.classList.contains("free"));
  });
}

function sortBy(header) {
  const figures = header.classList.contains("figure");
  const was = header.getAttribute("aria-sort");
  const descending = was ? was === "ascending" : figures;
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", descending ? "descending" : "ascending");

  const text = (row) => row.cells[header.cellIndex].textContent;
  const number = (row) => parseFloat(text(row).replace(/[≤≥]/, "")) || 0;
  const collator = new Intl.Collator("en", { numeric: true });
  const order = (a, b) => (figures ? number(a) - number(b) : collator.compare(text(a), text(b)));
  const body = header.closest("table").tBodies[0];
  body.append(...[...body.rows].sort((a, b) => (descending ? order(b, a) : order(a, b))));
}

for (const header of document.querySelectorAll("th:not(.fixed)")) {
  const button = document.createElement("button");
  button.append(...header.childNodes);
  button.addEventListener("click", () => sortBy(header));
  header.append(button);
}

// Where a browser refuses the clipboard, the command is left selected.
async function copy(code, button) {
  getSelection().selectAllChildren(code);
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected";
  }
}

for (const code of document.querySelectorAll(".command code")) {
  const button = document.createElement("button");
  button.textContent = "Copy";
  button.addEventListener("click", () => copy(code, button));
  button.addEventListener("blur", () => (button.textContent = "Copy"));
  code.after(button);
}

for (const section of sections) {
  section.choice.addEventListener("change", () => showSection(section));
  section.element.querySelector(".choice").hidden = section.plots.length === 1;
  section.element.querySelector(".at-stop").hidden = false;
}

slider.max = live.stops.length - 1;
slider.value = live.start;
slider.addEventListener("input", showStop);
document.getElementById("controls").hidden = false;
showStop();
