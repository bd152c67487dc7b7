// Runs the jobs that page.go recorded, and compares their bits.

const element = (id) => document.getElementById(id);
const data = JSON.parse(element("data").textContent);
const aligned = (size) => Math.ceil(size / 16) * 16;

function blob(index) {
  const zipped = Uint8Array.from(atob(data.blobs[index]), (c) => c.charCodeAt(0));
  return new Response(new Blob([zipped]).stream().pipeThrough(new DecompressionStream("gzip"))).arrayBuffer();
}

function createBuffer(device, size, usage, contents) {
  const buffer = device.createBuffer({ size: aligned(size), usage, mappedAtCreation: true });
  new Uint8Array(buffer.getMappedRange()).set(new Uint8Array(contents ?? 0));
  buffer.unmap();
  return buffer;
}

const pipelines = new Map();

async function pipeline(device, shader) {
  if (!pipelines.has(shader)) {
    const module = device.createShaderModule({ code: data.shaders[shader] });
    const error = (await module.getCompilationInfo()).messages.find((m) => m.type === "error");
    if (error) throw new Error(`line ${error.lineNum} of a shader: ${error.message}`);
    pipelines.set(shader, await device.createComputePipelineAsync({ layout: "auto", compute: { module, entryPoint: "main" } }));
  }
  return pipelines.get(shader);
}

// Returns the bytes of the last pass's last buffer.
async function run(device, job) {
  const { STORAGE, UNIFORM, COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
  device.pushErrorScope("validation");
  const buffers = await Promise.all(job.buffers.map(async (b) =>
    createBuffer(device, b.size, STORAGE | COPY_SRC, b.blob === undefined ? undefined : await blob(b.blob))));
  const encoder = device.createCommandEncoder();
  for (const p of job.passes) {
    const compiled = await pipeline(device, p.shader);
    const params = createBuffer(device, 4 * p.params.length, UNIFORM, Uint32Array.from(p.params).buffer);
    const entries = [params, ...p.buffers.map((i) => buffers[i])].map((buffer, binding) => ({ binding, resource: { buffer } }));
    const pass = encoder.beginComputePass();
    pass.setPipeline(compiled);
    pass.setBindGroup(0, device.createBindGroup({ layout: compiled.getBindGroupLayout(0), entries }));
    pass.dispatchWorkgroups(...p.groups);
    pass.end();
  }
  const last = job.passes.at(-1).buffers.at(-1);
  const { size } = job.buffers[last];
  const reading = device.createBuffer({ size, usage: MAP_READ | COPY_DST });
  encoder.copyBufferToBuffer(buffers[last], 0, reading, 0, size);
  device.queue.submit([encoder.finish()]);
  const error = await device.popErrorScope();
  if (error) throw new Error(error.message);
  await reading.mapAsync(GPUMapMode.READ);
  return reading.getMappedRange().slice(0);
}

// Describes the values that differ, or returns "". The rules are exactCheck's.
function differences(gotBytes, wantBytes, { signedZeros, baseline }) {
  const got = new Float32Array(gotBytes);
  const want = new Float32Array(wantBytes);
  const same = (a, b) => (!baseline && Object.is(a, b)) || (!signedZeros && a === b);
  const wrong = [...want.keys()].filter((i) => !same(got[i], want[i]));
  if (wrong.length === 0) return "";
  const [i] = wrong;
  return `${wrong.length} wrong: value ${i} is ${got[i].toPrecision(9)}, not ${want[i].toPrecision(9)}`;
}

function addRow(table, ...cells) {
  const row = element(table).insertRow();
  for (const cell of cells) row.insertCell().textContent = cell;
  return row;
}

async function openDevice() {
  if (!isSecureContext) throw new Error("browsers offer WebGPU only to a file, to localhost or over HTTPS");
  const adapter = await navigator.gpu?.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) throw new Error("this browser has no WebGPU adapter; turn WebGPU on in its settings, or try another");
  const info = adapter.info ?? {};
  const name = [info.vendor, info.architecture, info.description].filter(Boolean).join(", ") || "not named by the browser";
  const software = info.isFallbackAdapter ?? adapter.isFallbackAdapter;
  element("adapter").textContent = `${name}${software ? ", a software adapter" : ""}`;
  return adapter.requestDevice();
}

// What the checks have found so far. It outlives an error, so that a lost device cannot take back a FAIL.
let ran = 0;
let failed = 0;

function failure() {
  const unrun = data.checks.length - ran;
  return `FAIL: ${failed} of ${ran} checks differ${unrun ? `, and ${unrun} more did not run` : ""}`;
}

async function survey(device) {
  for (const check of data.checks) {
    const got = await run(device, check.job);
    const want = await (check.baseline ? run(device, check.baseline) : blob(check.want));
    const wrong = differences(got, want, check);
    addRow("checks", check.name, want.byteLength / 4, wrong || "exact").className = wrong ? "wrong" : "";
    ran++;
    if (wrong) failed++;
  }
  for (const control of data.controls) {
    const got = await run(device, control.job);
    let observed = `neither ${Object.keys(control.behaviours).join(" nor ")}`;
    for (const [name, gives] of Object.entries(control.behaviours)) {
      if (!differences(got, await blob(gives), {})) observed = name;
    }
    addRow("controls", control.name, observed);
  }
}

// Returns the verdict, and the line that says it.
async function judge() {
  try {
    const device = await openDevice();
    const lost = device.lost.then((info) => Promise.reject(new Error(`the device was lost: ${info.message}`)));
    await Promise.race([lost, survey(device)]);
  } catch (error) {
    return failed ? ["fail", `${failure()}; then ${error.message}`] : ["none", `NO VERDICT: ${error.message}`];
  }
  return failed ? ["fail", failure()] : ["pass", `PASS: all ${ran} checks match bit for bit`];
}

// Only Chromium's family lists its brands, among them one that is made up.
function browserName() {
  const agent = navigator.userAgentData;
  const brands = (agent?.brands ?? []).filter(({ brand }) => !/^.?Not.A.Brand$/.test(brand));
  if (brands.length === 0) return navigator.userAgent;
  return `${brands.map(({ brand, version }) => `${brand} ${version}`).join(", ")} on ${agent.platform}`;
}

// Only in a code span does GitHub leave a driver's or a browser's words alone.
const code = (text) => `\`${text.replace(/\s+/g, " ").replaceAll("`", "'")}\``;

function markdownTable(id, keep = () => true) {
  const { rows, tHead } = element(id).closest("table");
  const line = (cells) => `| ${cells.join(" | ")} |`;
  const body = [...rows].slice(1).filter(keep);
  if (body.length === 0) return "";
  const header = [...tHead.rows[0].cells].map((cell) => cell.textContent.trim());
  const cellsOf = (row) => [...row.cells].map((cell) => code(cell.textContent).replaceAll("|", "\\|"));
  return [header, header.map(() => "---"), ...body.map(cellsOf)].map(line).join("\n");
}

function markdown() {
  const [, word, reason] = element("verdict").textContent.match(/^(.*?): (.*)/s);
  const facts = [...document.querySelectorAll("dt")].map(
    (term) => `- ${term.textContent}: ${code(term.nextElementSibling.textContent)}`,
  );
  const checks = markdownTable("checks");
  return [
    `**${word}**: ${code(reason)}`,
    facts.join("\n"),
    markdownTable("checks", (row) => row.className === "wrong"),
    markdownTable("controls"),
    checks && `<details><summary>Every check</summary>\n\n${checks}\n\n</details>`,
  ].filter(Boolean).join("\n\n") + "\n";
}

// A browser may refuse the clipboard, as it does to a page from plain HTTP.
async function copy() {
  try {
    await navigator.clipboard.writeText(markdown());
    element("copied").textContent = "Copied.";
  } catch {
    element("copied").textContent = "This browser refuses the clipboard. Copy the text below.";
    element("markdown").textContent = markdown();
  }
}

element("browser").textContent = browserName();
const [verdict, reason] = await judge();
element("verdict").textContent = reason;
element("copy").addEventListener("click", copy);
element("copy").disabled = false;
document.body.dataset.verdict = verdict;
