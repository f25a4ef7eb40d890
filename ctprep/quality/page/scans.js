// The scans and their findings, and which of them the address asks for.
const data = JSON.parse(byId("data").textContent);
const MEASURES = { slices: "Source slices", removed: "Area removed, %", inWindow: "Lung in window, %" };
const SORTS = { ...MEASURES, kept: "Kept slices", inBox: "Lung in box, %" };
const NONE = "(none)";

const scans = data.scans.map(([id, label, split, slices, kept, removed, inWindow, inBox, stamps = []], index) =>
  ({ index, id, label: label ?? NONE, split: split ?? NONE, slices, kept, removed, inWindow, inBox, stamps, findings: [] }));
const scanById = new Map(scans.map((scan) => [scan.id, scan]));
const isCropped = (scan) => scan.slices !== undefined;

// Findings come gravest first, and so do the kinds and each scan's own findings.
const kinds = new Map();
for (const [kind, indices, detail] of data.findings) {
  if (!kinds.has(kind)) kinds.set(kind, []);
  const finding = { kind, detail, rank: kinds.size, members: indices.map((index) => scans[index]) };
  kinds.get(kind).push(finding);
  for (const scan of finding.members) scan.findings.push(finding);
}
const storeExclusions = new Map((kinds.get("excluded") ?? []).map((f) => [f.members[0].id, f.detail]));
const isInUse = (scan) => isCropped(scan) && !storeExclusions.has(scan.id);
const partnersOf = (scan) => [...new Set(scan.findings.flatMap((f) => f.members))].filter((s) => s !== scan);
const harm = (scan) => (storeExclusions.has(scan.id) ? kinds.size + 2 : scan.findings[0]?.rank ?? kinds.size + 1);

// The strictest reading that any scan meets is the one meant: `covid` is then not `non-covid`.
const READINGS = [
  (scan, word) => scan.words.includes(word),
  (scan, word) => scan.path.includes(`/${word}/`),
  (scan, word) => scan.path.includes(`/${word}`),
  (scan, word) => scan.path.includes(word) || scan.words.some((own) => own.includes(word)),
];

function searchFor(query) {
  if (scanById.has(query)) return (scan) => scan.id === query;
  for (const scan of scans) {
    scan.path ??= `/${scan.id.toLowerCase()}/`;
    scan.words ??= [scan.label, scan.split, ...scan.findings.map((f) => f.kind)].map((w) => w.toLowerCase());
  }
  const testFor = (word, readings) => {
    const reading = readings.find((each) => scans.some((scan) => each(scan, word)));
    return reading && ((scan) => reading(scan, word));
  };
  const whole = query.toLowerCase();
  const tests = whole.split(/\s+/).map((word) => testFor(word, READINGS));
  return testFor(whole, READINGS.slice(0, 2)) ?? ((scan) => tests.every((test) => test?.(scan)));
}

// Each filter in the address, with its name for people and its test.
function activeFilters() {
  const filters = [];
  const add = (key, text, test) => state[key] && filters.push({ key, text, test });
  add("kind", `Finding: ${state.kind}`, (scan) => scan.findings.some((f) => f.kind === state.kind));
  add("label", `Label: ${state.label}`, (scan) => scan.label === state.label);
  add("split", `Split: ${state.split}`, (scan) => scan.split === state.split);
  for (const [key, name] of Object.entries(MEASURES)) {
    const [low, high] = (state[key] ?? "").split("-").map(Number);
    add(key, `${name}: ${low} to ${high}`, (scan) => isInUse(scan) && scan[key] >= low && scan[key] <= high);
  }
  if (state.q?.trim()) add("q", `Search: ${state.q}`, searchFor(state.q.trim()));
  return filters;
}

function order() {
  const key = state.sort?.replace(/^-/, ""), sign = state.sort?.startsWith("-") ? -1 : 1;
  if (key === "id") return () => 0; // they come in the natural order of their ids
  if (!Object.hasOwn(SORTS, key)) return (a, b) => harm(a) - harm(b);
  return (a, b) => (a[key] == null) - (b[key] == null) || sign * (a[key] - b[key]);
}

// `groups` is there if the chosen kind of finding joins scans. A group is shown whole.
function selection() {
  const filters = activeFilters(), search = filters.find((filter) => filter.key === "q");
  let found = scans.filter((scan) => filters.every((filter) => filter.test(scan)));
  const isWidened = !found.length && search && scans.some(search.test);
  if (isWidened) found = scans.filter(search.test);
  found.sort(order());
  const ofKind = (scan) => scan.findings.filter((f) => f.kind === state.kind && f.members.length > 1);
  const groups = isWidened ? [] : [...new Set(found.flatMap(ofKind))];
  if (!groups.length) return { filters, found, isWidened };
  return { filters, groups, found: [...new Set(groups.flatMap((group) => group.members))] };
}
