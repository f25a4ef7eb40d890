// A histogram of each measure for each split and class. Every bar is a link to its scans.
const MOST_BARS = 12, MOST_CHART_GROUPS = 24;

// Whole-numbered ranges of one width, both ends included.
function rangesOf(values) {
  const low = values.reduce((a, b) => Math.min(a, b)), high = values.reduce((a, b) => Math.max(a, b));
  const width = Math.ceil((high - low + 1) / MOST_BARS);
  return Array.from({ length: Math.ceil((high - low + 1) / width) },
    (_, n) => [low + n * width, Math.min(high, low + (n + 1) * width - 1)]);
}

function histogram(key, ranges, members) {
  const { split, label } = members[0], values = members.map((scan) => scan[key]).sort((a, b) => a - b);
  const counts = ranges.map(([low, high]) => values.filter((value) => value >= low && value <= high).length);
  const median = (values[(values.length - 1) >> 1] + values[values.length >> 1]) / 2;
  const bars = ranges.map(([low, high], n) => {
    if (!counts[n]) return element("span", {});
    const title = `${low} to ${high}: ${counted(counts[n], "scan")}`;
    return link(address({ split, label, [key]: `${low}-${high}` }, {}), { title, "aria-label": title },
      number(counts[n]), element("i", { style: `--share: ${counts[n] / Math.max(...counts)}` }));
  });
  const name = `${split === NONE ? "no split" : split}, ${label === NONE ? "unlabelled" : label}`;
  return element("figure", {},
    element("figcaption", {}, link(address({ split, label }, {}), {}, name), ` ${counted(values.length, "scan")}, median ${median}`),
    element("div", { class: "bars" }, bars),
    element("div", { class: "axis" }, ranges.map(([low]) => element("span", {}, low))));
}

function drawCharts() {
  const inUse = scans.filter(isInUse), groups = new Map();
  if (!inUse.length) return fill(byId("charts"), note("The store holds no scans."));
  for (const scan of inUse) {
    const key = JSON.stringify([scan.split, scan.label]);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(scan);
  }
  const largest = [...groups.keys()].sort((a, b) => groups.get(b).length - groups.get(a).length).slice(0, MOST_CHART_GROUPS);
  fill(byId("charts"),
    note("By split and class. Choose a bar to see its scans; the number below it is where its range starts.",
      groups.size > largest.length && ` These are the ${largest.length} largest of ${number(groups.size)} groups.`),
    element("div", { class: "charts" }, Object.entries(MEASURES).map(([key, name]) => {
      const ranges = rangesOf(inUse.map((scan) => scan[key]));
      return element("div", {}, element("h2", {}, name), largest.sort().map((group) => histogram(key, ranges, groups.get(group))));
    })));
}
