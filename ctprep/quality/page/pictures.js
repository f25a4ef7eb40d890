// Loading and drawing a scan's pictures. Places in a picture run from 0 to 1000.
const MASK_COLOURS = ["#ff5252", "#26e0f0", "#b6e02a", "#ff8ad8", "#3ddc84", "#ff9f40"];
const maskColour = (index) => MASK_COLOURS[index % MASK_COLOURS.length];
const picturesAreMissing = () => (byId("stale").hidden = false);

// A page opened from disk may not fetch files, but it may load scripts. Each calls `loaded`.
const loading = new Map(), arrivals = new Map();
window.loaded = (name, value) => arrivals.get(name)(value);
function load(name) {
  if (!loading.has(name)) {
    loading.set(name, new Promise((resolve) => arrivals.set(name, resolve)));
    document.head.append(element("script", { src: `${data.pictures.folder}/${name}.js`, onerror: picturesAreMissing }));
  }
  return loading.get(name);
}

// Gives nothing for a scan that was never cropped, or is damaged.
async function picturesOf(scan) {
  const { part } = data.pictures;
  return isCropped(scan) ? (await load(`part-${Math.floor(scan.index / part)}`))[scan.index % part] : null;
}

const frame = (aspect, title, ...children) => shape("svg", {
  class: "picture", viewBox: "0 0 1000 1000", preserveAspectRatio: "none",
  style: `--aspect: ${aspect}`, role: "img", "aria-label": title,
}, ...children);
const image = (href, attributes) =>
  shape("image", { href, width: 1000, height: 1000, preserveAspectRatio: "none", ...attributes });

const overlays = (outlines, points) => [
  ...outlines.map((d, index) => d && shape("path", { class: "overlay mask", d, stroke: maskColour(index) })),
  ...points.map(([x, y]) => shape("path", {
    class: "overlay point", d: `M${x - 45} ${y}h30m30 0h30M${x} ${y - 45}v30m0 30v30`,
  })),
];

const drawView = ({ title, jpeg, aspect, crop, masks, points }) => frame(aspect, title,
  image(`data:image/jpeg;base64,${jpeg}`),
  shape("path", { class: "cut", d: `M0 0H1000V1000H0Z${crop}` }),
  shape("path", { class: "crop", d: crop }),
  overlays(masks, points));

// `place` counts the slices that the report holds; `outlines` has a path for each mask and place.
function sliceLayers(scan, pictures, outlines, place) {
  const { folder, sheet } = data.pictures, first = place - (place % sheet);
  const count = Math.min(sheet, pictures.slices.length - first);
  const points = pictures.points.filter(([z]) => Math.abs(z - pictures.slices[place]) <= 1);
  return {
    sheet: { href: `${folder}/${scan.index}-${first / sheet}.jpg`, y: -1000 * (place - first), height: 1000 * count },
    above: overlays(outlines.map((paths) => paths[place]), points.map(([, x, y]) => [x, y])),
  };
}

const depthOf = (pictures, sourceSlice) => (1000 * (sourceSlice + 0.5)) / pictures.areas.length;

function drawCurve(pictures) {
  const { areas, window: [start, stop], picks } = pictures, x = (slice) => depthOf(pictures, slice);
  const y = (slice) => 980 - 9 * areas[clamp(Math.round(slice), 0, areas.length - 1)];
  return shape("svg", { class: "curve", viewBox: "0 0 1000 1000", preserveAspectRatio: "none" },
    shape("rect", { class: "window", x: x(start), width: Math.abs(x(stop) - x(start)), height: 1000 }),
    shape("polyline", { points: areas.map((_, slice) => `${x(slice)},${y(slice)}`).join(" ") }),
    picks.map((slice) => shape("path", { class: "pick", d: `M${x(slice)} ${y(slice)}h0` })));
}
