// All that the page shows follows from its address, so Back, reload and bookmarks work.
const readAddress = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
let state = readAddress();

// The present state with `changes`. An empty value takes its name out.
function address(changes, from = state) {
  const entries = Object.entries({ ...from, ...changes }).filter(([, value]) => value || value === 0);
  return `#${new URLSearchParams(entries)}`;
}
const link = (href, attributes, ...children) => element("a", { href, ...attributes }, ...children);

function go(changes) {
  location.hash = address(changes);
}

// With no new step for Back. Browsers limit how often the address may change, so it follows later.
let pendingAddress;
function amend(changes) {
  state = { ...state, ...changes };
  clearTimeout(pendingAddress);
  const from = location.hash; // the user may have gone elsewhere by then
  pendingAddress = setTimeout(() => location.hash === from && history.replaceState(history.state, "", address({})), 100);
}

const PER_PAGE = 24;

function pageOf(items) {
  const last = Math.max(1, Math.ceil(items.length / PER_PAGE));
  const page = clamp(parseInt(state.page) || 1, 1, last);
  const step = (text, to) => button(text, () => go({ page: to }), { disabled: to < 1 || to > last, "data-focus": text });
  const controls = [step("Previous", page - 1), `Page ${number(page)} of ${number(last)}`, step("Next", page + 1)];
  return { shown: items.slice((page - 1) * PER_PAGE, page * PER_PAGE), controls: last > 1 ? controls : [] };
}
