// The list of scans, with its filters and the kinds of finding.
const MOST_IN_GROUP = 12, MOST_NAMED = 3;

function figures(scan) {
  if (!isCropped(scan)) return null;
  const inBox = scan.inBox === 100 ? `≥ ${data.leastInBox}%` : scan.inBox === null ? "not measured" : `${scan.inBox}%`;
  const rows = [
    ["Window", `${scan.kept} of ${scan.slices} slices`, "The source slices in the kept window, before --shape or --spacing"],
    ["Area removed", `${scan.removed}%`, "The share of a slice that lies outside its box"],
    ["Lung in window", `${scan.inWindow}%`, "The share of the lung area that lies on the kept slices"],
    ["Lung in box", inBox, "Of the lung on the kept slices, the share that is stored. It is an estimate"],
  ];
  return element("dl", { class: "figures" }, rows.map(([name, value, title]) =>
    element("div", { title }, element("dt", {}, name), element("dd", {}, value))));
}

const classOf = (scan) => note([scan.split, scan.label].filter((name) => name !== NONE).join(" · "));
const scanLink = (scan, attributes, ...children) => link(address({ scan: scan.id, slice: null }), attributes, ...children);

function findingLine(scan, { kind, detail, members }) {
  const others = members.filter((member) => member !== scan), more = others.length - MOST_NAMED;
  const names = others.slice(0, MOST_NAMED).flatMap((other, n) => [n ? ", " : ", with ", scanLink(other, {}, other.id)]);
  return element("p", { class: "finding" },
    element("span", { class: "kind" }, kind), " ", detail, names, more > 0 && ` and ${number(more)} more`);
}

function card(scan) {
  const views = scanLink(scan, { class: "views", tabindex: -1, "aria-hidden": true });
  picturesOf(scan).then((pictures) => fill(views, pictures?.views.map(drawView)));
  return element("article", { class: "card" }, isCropped(scan) && views,
    element("h3", {}, scanLink(scan, { "data-focus": `scan ${scan.id}` }, scan.id)), classOf(scan), figures(scan),
    scan.findings.map((finding) => findingLine(scan, finding)), markControl(scan));
}

function groupOfCards({ detail, members }) {
  const more = members.length - MOST_IN_GROUP;
  return element("section", { class: "group" }, element("h2", {}, `${counted(members.length, "scan")}: ${detail}`),
    element("div", { class: "cards" }, members.slice(0, MOST_IN_GROUP).map(card)),
    more > 0 && note(`And ${number(more)} more. Open a scan, and step on to reach them.`));
}

function drawKinds() {
  const entry = (kind, text, count) => link(address({ kind, sort: state.sort }, {}),
    { "aria-current": (state.kind || null) === kind, "data-focus": `kind ${kind}` },
    element("span", {}, text), " ", element("b", {}, number(count)));
  fill(byId("kinds"), entry(null, "All scans", scans.length),
    [...kinds].map(([kind, findings]) => entry(kind, kind, findings.length)),
    !kinds.size && note("Nothing was found."));
}

function drawList() {
  const { filters, found, groups, isWidened } = selection();
  const { shown, controls } = pageOf(groups ?? found);
  drawKinds();
  if (byId("search").value !== (state.q ?? "")) byId("search").value = state.q ?? "";
  for (const key of ["label", "split", "sort"]) byId(key).value = state[key] ?? "";
  const inGroups = groups && ` in ${counted(groups.length, groups.every((g) => g.members.length === 2) ? "pair" : "group")}`;
  const ofStore = (kinds.get(state.kind) ?? []).filter((finding) => !finding.members.length);
  fill(byId("position"), found.length ? counted(found.length, "scan") : !ofStore.length && "No scan matches", inGroups);
  fill(byId("filters"),
    filters.map(({ key, text }) => link(address({ [key]: null, page: null }),
      { class: isWidened && key !== "q" ? "filter ignored" : "filter", title: "Remove this filter" }, text)),
    filters.length > 1 && link(address({ sort: state.sort }, {}), {}, "Clear all"));
  fill(byId("advice"),
    isWidened ? element("p", {}, "The search found nothing within the other filters, so it ignores them.")
      : kinds.has(state.kind) && element("p", {}, withCode(data.advice[state.kind])),
    ofStore.map(({ detail }) => element("p", {}, `${detail}. `, link("#view=charts", {}, "See the charts"))));
  byId("list").className = groups ? "groups" : "cards";
  fill(byId("list"), shown.map(groups ? groupOfCards : card));
  fill(byId("pages"), controls);
}

function prepareList() {
  const option = (value, text) => element("option", { value }, text);
  for (const key of ["label", "split"]) {
    const values = [...new Set(scans.filter(isCropped).map((scan) => scan[key]))].sort();
    fill(byId(key), option("", `Any ${key}`), values.map((value) => option(value, value)));
  }
  fill(byId("sort"), option("", "Gravest first"), option("id", "By id"), Object.entries(SORTS).flatMap(
    ([key, name]) => [option(key, `${name}: lowest first`), option(`-${key}`, `${name}: highest first`)]));
  for (const key of ["label", "split", "sort"]) byId(key).onchange = () => go({ [key]: byId(key).value, page: null });
  byId("search").oninput = () => {
    const changes = { q: byId("search").value, page: null };
    if (!state.q) history.pushState(null, "", address(changes)); // one step for Back, however much is typed
    amend(changes);
    drawList();
  };
}
