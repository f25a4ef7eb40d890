// Shows the view that the address names.
const VIEWS = { scans: drawList, charts: drawCharts, tables: () => {}, exclusions: drawExclusions };
const viewName = () => (Object.hasOwn(VIEWS, state.view) ? state.view : "scans");
let listAddress = "#"; // the Scans tab leads back to the same filters

function drawTabs() {
  const names = { scans: "Scans", charts: "Charts", tables: "Tables", exclusions: `Exclusions (${number(exclusionList().length)})` };
  fill(byId("tabs"), Object.entries(names).map(([view, name]) => link(view === "scans" ? listAddress : `#view=${view}`,
    { "aria-current": view === viewName(), "data-focus": `tab ${view}` }, name)));
}

function draw() {
  clearTimeout(pendingAddress);
  const closed = state.scan;
  state = readAddress();
  const scan = scanById.get(state.scan), shown = scan ? "viewer" : viewName();
  if (viewName() === "scans") listAddress = address({ scan: null, slice: null });
  for (const section of document.querySelectorAll("main > section")) section.hidden = section.id !== shown;
  keepingFocus(() => (drawTabs(), scan ? drawViewer(scan) : VIEWS[shown]()));
  scrollTo(0, history.state?.scroll ?? 0);
  if (scan && !byId("viewer").contains(document.activeElement)) byId("viewer").focus({ preventScroll: true });
  if (!scan && closed) [...document.querySelectorAll("h3 a")].find((name) => name.textContent === closed)?.focus();
}

// The browser cannot restore the scroll position of a list that is drawn anew.
history.scrollRestoration = "manual";
const keepPlace = () => history.replaceState({ scroll: scrollY }, "", address({}));
addEventListener("click", (event) => event.target.closest("a, button") && keepPlace(), true);
addEventListener("beforeunload", keepPlace);

addEventListener("hashchange", draw);
addEventListener("keydown", (event) => !byId("viewer").hidden && viewerKey(event));
addEventListener("marks", () => {
  for (const node of document.querySelectorAll(".mark, .live")) node.refresh();
  drawTabs();
});
addEventListener("storage", () => (loadMarks(), dispatchEvent(new Event("marks")))); // from another tab
byId("search").addEventListener("input", () => ((listAddress = address({})), drawTabs()));
byId("reload").onclick = () => location.reload();
prepareList();
storageIsReady.then(() => {
  loadMarks();
  setMarks([]);
  draw();
});
