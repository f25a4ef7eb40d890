// One scan, large, beside its copies. Their slices move together.
const MOST_SIDE_BY_SIDE = 4, WHEEL_STEP = 40;
let viewer = { panels: [] };

const fractionAt = (event, node) => {
  const { left, width } = node.getBoundingClientRect();
  return (event.clientX - left) / width;
};

// Each of the other scans shows the slice that lies as far through its own.
function showPlace(panel, wanted) {
  const place = clamp(wanted, 0, panel.last), share = place / (panel.last || 1);
  for (const each of viewer.panels) each.show(each === panel ? place : Math.round(share * each.last));
  amend({ slice: viewer.panels[0].slice() });
}

const nearest = (values, target) =>
  values.reduce((best, value, place) => (Math.abs(value - target) < Math.abs(values[best] - target) ? place : best), 0);

function onDrag(node, start, move) {
  node.onpointerdown = (event) => (node.setPointerCapture(event.pointerId), start(event));
  node.onpointermove = (event) => node.hasPointerCapture(event.pointerId) && move(event);
}

function listenForSteps(panel, pictures, stage, curve) {
  let turned = 0, grabbed;
  stage.addEventListener("wheel", (event) => {
    if (event.ctrlKey) return; // that zooms
    event.preventDefault();
    turned += event.deltaMode ? WHEEL_STEP * event.deltaY : event.deltaY;
    if (Math.abs(turned) < WHEEL_STEP) return;
    showPlace(panel, panel.place + Math.sign(turned));
    turned = 0;
  }, { passive: false });
  onDrag(stage, (event) => (grabbed = { at: fractionAt(event, stage), place: panel.place }),
    (event) => showPlace(panel, grabbed.place + Math.round((fractionAt(event, stage) - grabbed.at) * (panel.last + 1))));
  const point = (event) => showPlace(panel, nearest(pictures.depths, fractionAt(event, curve) * pictures.areas.length - 0.5));
  onDrag(curve, point, point);
}

function slicePanel(scan, pictures, outlines) {
  const sheet = image(null, { onerror: picturesAreMissing }), above = shape("g", {});
  const stage = frame(pictures.aspect, "A stored slice", sheet, above), curve = drawCurve(pictures);
  const caption = element("figcaption", { role: "status" }), views = pictures.views.map(drawView);
  const cursor = (node) => node.appendChild(shape("path", { class: "cursor" }));
  const onCurve = cursor(curve), onProjections = views.slice(1).map(cursor);
  const panel = { last: pictures.slices.length - 1, slice: () => pictures.slices[panel.place] };
  panel.opening = (slice) => (slice ? nearest(pictures.slices, Number(slice)) : pictures.opening);
  panel.show = (place) => {
    panel.place = place;
    const layers = sliceLayers(scan, pictures, outlines, place), depth = depthOf(pictures, pictures.depths[place]);
    for (const [name, value] of Object.entries(layers.sheet)) {
      if (sheet.getAttribute(name) !== String(value)) sheet.setAttribute(name, value);
    }
    fill(above, layers.above);
    onCurve.setAttribute("d", `M${depth} 0V1000`);
    for (const line of onProjections) line.setAttribute("d", `M0 ${depth}H1000`);
    const source = clamp(Math.round(pictures.depths[place]), 0, pictures.areas.length - 1);
    fill(caption, `Stored slice ${panel.slice()}, source slice ${source} (${place + 1} of ${panel.last + 1} shown)`);
  };
  listenForSteps(panel, pictures, stage, curve);
  const keys = pictures.masks.map((name, index) => element("span", { class: "key", style: `--colour: ${maskColour(index)}` }, name));
  if (pictures.points.length) keys.push(element("span", { class: "key" }, counted(pictures.points.length, "point")));
  const toggle = element("input", { type: "checkbox", checked: !state.plain, onchange: toggleOverlays, class: "overlays" });
  panel.nodes = [
    element("figure", { class: "stage" }, stage, caption,
      keys.length > 0 && element("div", { class: "controls" }, element("label", {}, toggle, " Show"), keys)),
    element("div", { class: "context" },
      element("div", { class: "sources" }, views.map((view, n) =>
        element("figure", {}, view, element("figcaption", {}, pictures.views[n].title)))),
      note("What lies inside the yellow line is stored."),
      element("figure", {}, curve, element("figcaption", {},
        "Lung area of each source slice. The band is what is stored, and the dots are one KDS draw."))),
  ];
  return panel;
}

function toggleOverlays() {
  amend({ plain: state.plain ? null : 1 });
  byId("viewer").classList.toggle("plain", Boolean(state.plain));
  for (const box of document.querySelectorAll(".overlays")) box.checked = !state.plain;
}

async function fillPanel(holder, scan) {
  const pictures = await picturesOf(scan);
  if (!pictures) return fill(holder, note("The store holds no picture of this scan."));
  const panel = slicePanel(scan, pictures, pictures.masks.length ? await load(`masks-${scan.index}`) : []);
  fill(holder, panel.nodes);
  return panel;
}

async function drawViewer(scan) {
  const found = state.view === "exclusions" ? [] : selection().found, at = found.indexOf(scan);
  const shown = [scan, ...partnersOf(scan)].slice(0, MOST_SIDE_BY_SIDE);
  // Stepping takes no step of Back, which so leads to the list.
  const step = (by) => at >= 0 && found[at + by] && location.replace(address({ scan: found[at + by].id, slice: null }));
  const page = at < 0 || kinds.get(state.kind)?.[0].members.length > 1 ? state.page : Math.floor(at / PER_PAGE) + 1;
  const list = address({ scan: null, slice: null, page: page > 1 ? page : null });
  const own = (viewer = { scan, step, list, panels: [] });
  const holders = shown.map(() => element("div", { class: "pictures" }));
  byId("viewer").classList.toggle("plain", Boolean(state.plain));
  fill(byId("viewer"),
    element("div", { class: "controls" }, link(list, {}, "← Back to the list"),
      at >= 0 && [
        button("Previous", () => step(-1), { disabled: at === 0, "data-focus": "previous scan" }),
        `${number(at + 1)} of ${number(found.length)}`,
        button("Next", () => step(1), { disabled: at === found.length - 1, "data-focus": "next scan" }),
      ],
      element("span", { class: "note keys" }, "Slices: ← →, Home, End, wheel or drag. Scans: n, p. Exclude: x. Masks: m. List: Esc.")),
    element("div", { class: shown.length > 1 ? "panels several" : "panels" }, shown.map((each, n) =>
      element("article", { class: "panel" },
        element("div", { class: "title" }, element("h2", {}, each.id), classOf(each), markControl(each)), holders[n],
        element("div", { class: "facts" }, figures(each), each.findings.map((finding) => findingLine(each, finding)))))));
  own.panels = present(await Promise.all(shown.map((each, n) => fillPanel(holders[n], each))));
  const [first] = own.panels;
  if (viewer === own && state.scan === scan.id && first) showPlace(first, first.opening(state.slice));
}

function viewerKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.type === "text") {
    if (["Enter", "Escape"].includes(event.key)) byId("viewer").focus({ preventScroll: true });
    return;
  }
  const [panel] = viewer.panels, to = (place) => () => panel && showPlace(panel, place);
  const action = {
    ArrowLeft: to(panel?.place - 1), ArrowRight: to(panel?.place + 1), Home: to(0), End: to(Infinity),
    n: () => viewer.step(1), p: () => viewer.step(-1), x: () => toggleMark(viewer.scan), m: toggleOverlays,
    Escape: () => (location.hash = viewer.list),
  }[event.key];
  if (action) event.preventDefault(), action();
}
