// The scans to exclude: the store's list with the user's changes, and the file for `crop --exclude`.
const STORAGE_KEY = `ctprep-marks-${data.key}`;
// By id: a reason, or null to take back one of the store's exclusions.
let marks = new Map();
// A new store at the same path may give an id to another scan. Marks on those are kept, but not shown.
let otherMarks = [];

// It is the same scan while its source files or its stored pixels are the same.
function isOwnMark([id, , stamps]) {
  const own = scanById.get(id)?.stamps;
  return own && (stamps.length ? own.some((stamp) => stamps.includes(stamp)) : !own.length);
}

// Chromium gives a page from disk an empty localStorage, and drops all that is put in it, if it is
// used before the browser has registered the page. The browser answers this only once it has.
const storageIsReady = Promise.allSettled([navigator.storage?.persisted?.()]);

function usingStorage(action) {
  try {
    action();
  } catch {
    byId("unsaved").hidden = false;
  }
}
const loadMarks = () => usingStorage(() => {
  const saved = JSON.parse(localStorage.getItem(STORAGE_KEY)) ?? [];
  marks = new Map(saved.filter(isOwnMark));
  otherMarks = saved.filter((mark) => !isOwnMark(mark));
});

function setMarks(changes) {
  for (const [id, reason] of changes) marks.set(id, reason);
  // What the store already says is no change, and must not outlive a later list.
  for (const [id, reason] of marks) if (reason === (storeExclusions.get(id) ?? null)) marks.delete(id);
  const stamped = [...marks].map(([id, reason]) => [id, reason, scanById.get(id).stamps]);
  usingStorage(() => localStorage.setItem(STORAGE_KEY, JSON.stringify([...otherMarks, ...stamped])));
  dispatchEvent(new Event("marks"));
}

const reasonFor = (id) => (marks.has(id) ? marks.get(id) : storeExclusions.get(id) ?? null);
const exclusionList = () =>
  [...new Map([...storeExclusions, ...marks])].filter(([, reason]) => reason !== null);

function toggleMark(scan) {
  const usual = storeExclusions.get(scan.id) ?? (state.kind || scan.findings[0]?.kind || "reviewed");
  setMarks([[scan.id, reasonFor(scan.id) === null ? usual : null]]);
}

function markControl(scan) {
  const box = element("input", { type: "checkbox", onchange: () => toggleMark(scan) });
  const reason = element("input", {
    type: "text", placeholder: "Reason", "aria-label": `Reason to exclude ${scan.id}`,
    oninput: () => setMarks([[scan.id, reason.value]]),
  });
  const control = element("div", { class: "mark" }, element("label", {}, box, " Exclude"), reason);
  control.refresh = () => {
    const text = reasonFor(scan.id);
    box.checked = text !== null;
    reason.hidden = !box.checked;
    if (reason.value !== text) reason.value = text ?? "";
  };
  control.refresh();
  return control;
}

// As ctprep writes CSV: a cell that a spreadsheet would run as a formula gets an apostrophe.
const FORMULA = new RegExp(`^(?:${data.csv.formula})`), NUMBER = new RegExp(`^(?:${data.csv.number})$`);
const csvCell = (text) => `"${FORMULA.test(text) && !NUMBER.test(text) ? "'" : ""}${text.replaceAll('"', '""')}"`;

// The few ids that a table must spell in another way.
const otherSpellings = new Map(data.csv.cells);
const asKey = (id) => otherSpellings.get(id) ?? id;

// Another list gets another name. A browser would rename it, and the command would read the old one.
function listFile() {
  const text = `scan,reason\n${exclusionList().map(([id, reason]) => `${csvCell(asKey(id))},${csvCell(reason)}\n`).join("")}`;
  let hash = 0;
  for (const character of text) hash = (Math.imul(hash, 31) + character.codePointAt(0)) >>> 0;
  return { text, name: `exclude-${hash.toString(36)}.csv` };
}

function saveList() {
  const { text, name } = listFile();
  const url = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
  link(url, { download: name }).click();
}

function drawExclusions() {
  const command = element("pre", { id: "command", class: "live" }), count = element("h2", { class: "live" });
  command.refresh = () => fill(command, `ctprep crop --store ${data.store ?? "STORE"} --exclude ${listFile().name}`);
  count.refresh = () => fill(count, `${counted(exclusionList().length, "scan")} to exclude`);
  command.refresh(), count.refresh();
  const suggested = data.suggested.map(([index, why]) => [scans[index].id, why]).filter(([id]) => reasonFor(id) === null);
  const ids = [...new Set([...marks.keys(), ...storeExclusions.keys()])];
  const { shown, controls } = pageOf(ids);
  const markAll = (changes) => (setMarks(changes), drawExclusions());
  const discard = () => confirm("Discard all your marks?") &&
    markAll([...marks.keys()].map((id) => [id, storeExclusions.get(id) ?? null]));
  fill(byId("exclusions"), count,
    note("The list holds your marks and the store's exclusions, because a new list replaces the old. ",
      "If those have changed since this report was written, run ctprep report again first. ",
      "Nothing changes until you save it and run this command in the folder where it was saved. It reads the store's sources.",
      !data.store && " This report is anonymous, so write the store's path in place of STORE."),
    command,
    element("div", { class: "controls" },
      button("Save the list", saveList, { class: "primary" }),
      suggested.length > 0 && button(`Mark the ${number(suggested.length)} that check suggests`, () => markAll(suggested)),
      marks.size > 0 && button("Discard my marks", discard)),
    element("ul", { class: "marked" }, shown.map((id) => element("li", {},
      element("span", {}, link(address({ scan: id }), {}, id), storeExclusions.has(id) && note("The store excludes it now.")),
      markControl(scanById.get(id))))),
    element("nav", { class: "controls", "aria-label": "Pages" }, controls));
}
