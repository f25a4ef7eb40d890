"use strict";
// Users' text only ever enters the page as text nodes.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const ROWS_A_PAGE = 25, FINDINGS_SHOWN = 10, SIDE = 144, CURVE_WIDTH = 240;
const COLUMNS = ["Scan", "Label", "Split", "Slices", "Kept", "Area removed", "Lung kept", "Findings"];
const TEXT_COLUMNS = [0, 1, 2, 7];

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const element = (tag, attributes, ...children) =>
  filled(document.createElement(tag), attributes, children);
const shape = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function link(text, action) {
  const button = element("button", { class: "link" }, text);
  button.onclick = action;
  return button;
}

const scans = data.scans.map((cells, number) => ({ number, cells, findings: [] }));
const kinds = new Map();
for (const [kind, members, detail] of data.findings) {
  if (!kinds.has(kind)) kinds.set(kind, []);
  kinds.get(kind).push({ members, detail });
  for (const number of members) scans[number].findings.push({ kind, detail });
}
const view = { among: null, rows: scans, page: 0, column: null, descending: false };

function showOnly(members) {
  view.among = members && new Set(members);
  byId("search").value = "";
  refilter();
  byId("scans").scrollIntoView();
}

function drawFindings() {
  if (!kinds.size) byId("findings").append(element("p", {}, "Nothing was found."));
  for (const [kind, findings] of kinds) {
    const items = findings.slice(0, FINDINGS_SHOWN).map(({ members, detail }) => {
      const names = members.slice(0, 4).map((number) => scans[number].cells[0]).join(", ");
      const more = members.length > 4 ? ` and ${members.length - 4} more` : "";
      const lead = members.length ? [link(names + more, () => showOnly(members)), ": "] : [];
      return element("li", {}, ...lead, detail);
    });
    if (findings.length > FINDINGS_SHOWN) {
      const everyone = () => showOnly(findings.flatMap((finding) => finding.members));
      items.push(element("li", {}, link(`Show all ${findings.length}`, everyone)));
    }
    const title = element("b", {}, `${kind} (${findings.length}). `);
    const summary = element("summary", {}, title, data.advice[kind]);
    const open = findings.length <= FINDINGS_SHOWN ? { open: "" } : {};
    byId("findings").append(element("details", open, summary, element("ul", {}, ...items)));
  }
}

// A page opened from disk may not fetch files, but it may load scripts.
const parts = new Map();
function loadPart(number) {
  if (!parts.has(number)) {
    const part = {};
    part.loaded = new Promise((resolve, reject) => {
      part.resolve = resolve;
      const script = element("script", { src: `scans/part-${number}.js` });
      script.onerror = reject;
      document.head.append(script);
    });
    parts.set(number, part);
  }
  return parts.get(number).loaded;
}
window.partLoaded = (number, pictures) => parts.get(number).resolve(pictures);

function drawSource({ source, shape: [rows, columns], box: [top, bottom, left, right], slice }) {
  const image = { width: columns, height: rows, preserveAspectRatio: "none" };
  return shape("svg", { width: SIDE, height: SIDE, viewBox: `0 0 ${columns} ${rows}` },
    shape("title", {}, `Source slice ${slice}, ${columns} × ${rows}, with its box`),
    shape("image", { ...image, href: `data:image/jpeg;base64,${source}` }),
    shape("rect", { class: "box", x: left, y: top, width: right - left, height: bottom - top }));
}

function drawCrop({ crop, sides: [rows, columns] }) {
  const image = { width: columns, height: rows, preserveAspectRatio: "none" };
  return shape("svg", { width: SIDE, height: SIDE, viewBox: `0 0 ${columns} ${rows}` },
    shape("title", {}, "The crop"),
    shape("image", { ...image, href: `data:image/jpeg;base64,${crop}` }));
}

function drawCurve({ areas, window: [start, stop], picks }) {
  const floor = SIDE - 16, highest = areas.reduce((a, b) => Math.max(a, b), 1);
  const x = (slice) => 4 + (slice / areas.length) * (CURVE_WIDTH - 8);
  const y = (slice) => floor - (areas[slice] / highest) * (floor - 8);
  const points = areas.map((_, slice) => `${x(slice + 0.5)},${y(slice)}`).join(" ");
  return shape("svg", { width: CURVE_WIDTH, height: SIDE },
    shape("title", {}, `Slices ${start} to ${stop - 1} are kept`),
    shape("rect", { class: "window", x: x(start), width: x(stop) - x(start), height: floor }),
    shape("polyline", { class: "curve", points }),
    ...picks.map((slice) => shape("circle", { class: "pick", cx: x(slice + 0.5), cy: y(slice), r: 2.5 })),
    shape("text", { x: 4, y: SIDE - 3 }, "head"),
    shape("text", { x: CURVE_WIDTH - 4, y: SIDE - 3, "text-anchor": "end" }, `slice ${areas.length - 1}`));
}

function drawPictures(number) {
  const holder = element("div", { class: "pictures" });
  loadPart(Math.floor(number / data.part)).then((part) => {
    const scan = part[number % data.part];
    if (scan.error) return holder.append(scan.error);
    holder.append(drawSource(scan), drawCrop(scan), drawCurve(scan));
  }, () => holder.append("The pictures are missing. Keep the folder scans beside this page."));
  return holder;
}

const alignment = (column) => (TEXT_COLUMNS.includes(column) ? { class: "text" } : {});

function drawRow({ number, cells, findings }) {
  const text = (cell, column) => (column > 4 ? `${cell}%` : cell ?? "");
  const tags = findings.map(({ kind, detail }) => element("span", { class: "kind", title: detail }, kind));
  return element("tr", {},
    ...cells.map((cell, column) => element("td", alignment(column), text(cell, column))),
    element("td", { class: "text" }, ...tags),
    element("td", {}, drawPictures(number)));
}

function drawPage(page) {
  view.page = page;
  const first = page * ROWS_A_PAGE, shown = view.rows.slice(first, first + ROWS_A_PAGE);
  byId("list").tBodies[0].replaceChildren(...shown.map(drawRow));
  byId("position").textContent = shown.length
    ? `${first + 1}–${first + shown.length} of ${view.rows.length}` : "No scan matches";
  byId("previous").disabled = page === 0;
  byId("next").disabled = first + shown.length >= view.rows.length;
  byId("everything").hidden = !view.among;
}

function refilter() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const matches = (scan) => {
    scan.text ??= [...scan.cells.slice(0, 3), ...scan.findings.map((f) => f.kind)].join(" ").toLowerCase();
    return words.every((word) => scan.text.includes(word));
  };
  view.rows = scans.filter((scan) => (!view.among || view.among.has(scan.number)) && matches(scan));
  // The scans come in the natural order of their ids.
  const key = (scan) =>
    view.column === 7 ? scan.findings.length : view.column ? scan.cells[view.column] ?? "" : scan.number;
  const sign = view.descending ? -1 : 1;
  view.rows.sort((a, b) => sign * ((key(a) > key(b)) - (key(a) < key(b))));
  drawPage(0);
}

const headings = COLUMNS.map((name, column) =>
  element("th", alignment(column), link(name, () => {
    view.descending = view.column === column && !view.descending;
    view.column = column;
    headings.forEach((heading) => heading.removeAttribute("aria-sort"));
    headings[column].setAttribute("aria-sort", view.descending ? "descending" : "ascending");
    refilter();
  })));
byId("list").tHead.rows[0].append(...headings, element("th", { class: "text" }, "Source, crop and lung area"));
byId("search").oninput = refilter;
byId("everything").onclick = () => showOnly(null);
byId("previous").onclick = () => drawPage(view.page - 1);
byId("next").onclick = () => drawPage(view.page + 1);
drawFindings();
refilter();
