// Draws the charts, keeps the page up to date, and sends what its buttons ask to the REST API.
// All markup comes from the server, escaped. Nothing here builds any from text.

const REFRESH_MS = 2000;
const main = document.querySelector("main");
const notice = document.querySelector("#notice");
const link = document.querySelector("#link");
const shown = new Map([...main.querySelectorAll("[data-live]")].map((it) => [it.id, it.innerHTML]));
const plotlyUrl = document.currentScript.dataset.plotly;
let plotly;
let latest = 0;

// Plotly is large, so it is loaded for the first chart.
function loadPlotly() {
  const script = document.createElement("script");
  return new Promise((onload) => document.head.append(Object.assign(script, { onload, src: plotlyUrl })));
}

async function draw(within) {
  if (!within.querySelector("[data-figure]")) return;
  await (plotly ??= loadPlotly());
  for (const chart of within.querySelectorAll("[data-figure]")) {
    const { data, layout } = JSON.parse(chart.dataset.figure);
    // One revision, so that an update keeps the operator's zoom and hidden series.
    Plotly.react(chart, data, { ...layout, uirevision: 1 }, { responsive: true, displayModeBar: false });
  }
}

function replace(region, fresh) {
  const old = new Map([...region.querySelectorAll("[data-figure]")].map((it) => [it.ariaLabel, it]));
  const scrolled = [...region.querySelectorAll(".scrolls")].map((it) => it.scrollTop);
  region.replaceChildren(...fresh.childNodes);
  for (const chart of region.querySelectorAll("[data-figure]")) {
    const drawn = old.get(chart.ariaLabel);
    if (!drawn) continue;
    old.delete(chart.ariaLabel);
    drawn.dataset.figure = chart.dataset.figure;
    chart.replaceWith(drawn);
  }
  old.forEach((chart) => window.Plotly?.purge(chart));
  region.querySelectorAll(".scrolls").forEach((it, n) => (it.scrollTop = scrolled[n] ?? 0));
  draw(region);
}

function isInUse(region) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && region.contains(selection.anchorNode);
  return isSelected || region.querySelector(":active, a:focus-visible, button:focus-visible");
}

async function refresh({ isAskedFor = false } = {}) {
  const turn = ++latest;
  const answer = await fetch(location.href, { signal: AbortSignal.timeout(15000) }).catch(() => null);
  if (answer?.status === 401) return location.reload();
  const text = answer?.ok && (await answer.text().catch(() => null));
  link.textContent = text ? "Live" : "Not updating";
  link.className = text ? "live" : "lost";
  if (!text || turn !== latest) return;
  for (const fresh of new DOMParser().parseFromString(text, "text/html").querySelectorAll("[data-live]")) {
    const region = document.getElementById(fresh.id);
    if (fresh.innerHTML === shown.get(fresh.id) || (!isAskedFor && isInUse(region))) continue;
    shown.set(fresh.id, fresh.innerHTML);
    replace(region, fresh);
  }
}

async function keepFresh() {
  try {
    if (!document.hidden) await refresh();
  } finally {
    setTimeout(keepFresh, REFRESH_MS);
  }
}

function tell(text) {
  notice.textContent = text;
  notice.hidden = !text;
}

async function call(method, url, body, type) {
  tell("");
  const answer = await fetch(url, { method, body, headers: { "Content-Type": type } }).catch(() => null);
  if (answer?.ok) return answer;
  tell(answer ? (await answer.json()).detail : "The server did not answer.");
}

async function act({ method, url, mark }) {
  const note = document.querySelector("#reason");
  const body = method === "PUT" ? JSON.stringify({ mark, reason: note?.value }) : null;
  if (await call(method, url, body, "application/json")) {
    if (note) note.value = "";
    await refresh({ isAskedFor: true });
  }
}

async function upload(input) {
  const [file] = input.files;
  const zone = input.closest("label");
  if (!file) return;
  if (file.size > input.dataset.maxMb * 1e6) return tell(`${file.name} is over ${input.dataset.maxMb} MB.`);
  zone.classList.add("busy");
  const url = `/api/analyses?name=${encodeURIComponent(file.name)}`;
  const answer = await call("POST", url, file, "application/octet-stream");
  zone.classList.remove("busy");
  input.value = "";
  if (answer) location.assign(`/upload/${(await answer.json()).id}`);
}

main.addEventListener("click", ({ target }) => {
  const asked = target.closest("button[data-url]")?.dataset;
  if (asked && (!asked.confirm || confirm(asked.confirm))) act(asked);
});
main.addEventListener("change", ({ target }) => {
  if (target.type === "file") upload(target);
  else if (target.matches("select")) target.form.requestSubmit();
});

draw(main);
if (shown.size) {
  link.hidden = false;
  setTimeout(keepFresh, REFRESH_MS);
}
