"""What a `crop` run did. This is where a user sees a mistake, so it hides nothing."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from ctprep.build.history import StoreHistory
from ctprep.build.inputs import Inputs
from ctprep.build.plan import Plan
from ctprep.errors import Failure
from ctprep.metadata.describe import EXCLUDED, PASSED_OVER
from ctprep.sources.scan import Skipped
from ctprep.store.records import Entry, Root
from ctprep.support.failures import failure_lines
from ctprep.support.tables import Table
from ctprep.support.text import counted, differences, natural_key, one_line, some_of
from ctprep.support.vocabulary import POSITIVE, TEST, TRAIN, VAL, class_order

MOST_LABELS_SHOWN = 8
MOST_LINES_OF_A_KIND = 20


@dataclass
class Summary:
    store: str
    cropped: int = 0  # scans
    slices: int = 0  # read from those scans
    kept: int = 0
    unchanged: int = 0
    relabelled: int = 0
    failures: list[Failure] = field(default_factory=list)
    gone: list[str] = field(default_factory=list)
    excluded: dict[str, str] = field(default_factory=dict)  # id to reason
    passed_over: dict[str, str] = field(default_factory=dict)  # id to its study's best series
    skipped: dict[str, Skipped] = field(default_factory=dict)
    skipped_slices: list[str] = field(default_factory=list)  # ids of scans that lost some
    notes: list[str] = field(default_factory=list)
    seconds: float = 0.0
    method: str = ""
    # These are of the whole store.
    counts: Counter[tuple[str | None, str | None]] = field(default_factory=Counter)  # split, label
    flagged: int = 0
    lung_dropped: float = 0.0  # the share of lung area outside the window, as a mean over scans

    def close(self, entries: Sequence[Entry], seconds: float) -> None:
        in_use = [entry for entry in entries if entry.retired is None]
        self.failures.sort(key=lambda failure: natural_key(failure.scan))
        self.counts = Counter((entry.split, entry.label) for entry in in_use)
        self.flagged = sum(bool(entry.flags) for entry in in_use)
        self.lung_dropped = fmean([1 - entry.area_share for entry in in_use] or [0])
        self.seconds = seconds

    def __str__(self) -> str:
        lines = failure_lines(self.failures, f"ctprep.open({self.store!r}).failed")
        lines += passed_over_lines(self.passed_over)
        done = f"Cropped {counted(self.cropped, 'scan')} in {self.seconds:.1f} s"
        if self.cropped:
            rate = self.slices / self.seconds
            done += f": kept {self.kept:,} of {self.slices:,} slices, {rate:,.0f} slices/s"
        lines.append(f"{done}.")
        if self.unchanged:
            relabelled = f", {self.relabelled:,} with new labels" if self.relabelled else ""
            lines.append(f"{counted(self.unchanged, 'scan')} unchanged{relabelled}.")
        if self.failures:
            lines.append(f"{counted(len(self.failures), 'scan')} failed, as listed above.")
        if self.gone:
            lines.append(
                f"{counted(len(self.gone), 'scan')} gone from the source: {some_of(self.gone)}. "
                "Their pixels stay in the store, but are left out of statistics and training."
            )
        lines += _listed([*self.excluded], f"excluded ({_counted_reasons(self.excluded)})")
        if self.skipped_slices:
            lines.append(f"Bad slices were left out of {some_of(self.skipped_slices)}.")
        lines += [*map(str, self.skipped.values()), *self.notes]
        if self.flagged:
            lines.append(f"{counted(self.flagged, 'scan')} flagged; `ctprep check` says why.")
        if self.counts:
            wanted = self.lung_dropped >= 0.05 and self.method != "lungs"
            advice = "; --method lungs keeps the lungs whole" if wanted else ""
            lines.append(
                f"The slice step dropped {self.lung_dropped:.0%} of the lung area{advice}."
            )
        held = f"{self.store} holds {counted(self.counts.total(), 'scan')}"
        if not self.counts:
            return "\n".join(map(one_line, [*lines, f"{held}."]))
        return "\n".join(
            [*map(one_line, lines), "", self._table(f"{one_line(held)}:").render("table")]
        )

    def _table(self, title: str) -> Table:
        labels = class_order(label for _, label in self.counts)
        labels.sort(key=lambda label: label != POSITIVE)
        columns: dict[str | None, str] = {label: label for label in labels[:MOST_LABELS_SHOWN]}
        columns |= dict.fromkeys(labels[MOST_LABELS_SHOWN:], "(others)")
        if any(label is None for _, label in self.counts):
            columns[None] = "(no label)"
        cells: Counter[tuple[str | None, str]] = Counter()
        for (split, label), count in self.counts.items():
            cells[split, columns[label]] += count
        usual = {TRAIN: 0, VAL: 1, TEST: 2, None: 4}
        splits = sorted({split for split, _ in cells}, key=lambda s: (usual.get(s, 3), s or ""))
        header = list(dict.fromkeys(columns.values()))
        rows = [
            [split or "(no split)", *(f"{cells[split, name]:,}" for name in header)]
            for split in splits
        ]
        return Table(title, ["split", *header], rows)


def passed_over_lines(passed_over: Mapping[str, str]) -> list[str]:
    lines = [f"Passed over: {scan}, for {best}." for scan, best in passed_over.items()]
    more = len(lines) - MOST_LINES_OF_A_KIND
    return lines[:MOST_LINES_OF_A_KIND] + [f"Passed over {more:,} more series."] * (more > 0)


def passed_over_in(found: Inputs) -> dict[str, str]:
    return {
        scan.id: found.recipe.sources[scan.source].scans[scan.id].best or ""
        for scan in found.scans
        if found.metadata[scan.id].retired == PASSED_OVER
    }


def _counted_reasons(excluded: Mapping[str, str]) -> str:
    """`check --write-exclude` adds a detail or another scan to each kind of reason."""
    kinds = Counter(re.split(": | with ", why)[0] for why in excluded.values())
    return some_of([f"{kind}: {count:,}" for kind, count in kinds.most_common()], MOST_LABELS_SHOWN)


def _listed(ids: list[str], what: str, most: int = 3) -> list[str]:
    return [f"{counted(len(ids), 'scan')} {what}: {some_of(ids, most)}."] if ids else []


def _losses(found: Inputs, stored: Mapping[str, Entry]) -> list[str]:
    """A new table replaces the old. Without its patient or split, a scan can leak into training."""
    same = found.recognised.keys() & stored.keys()
    kept = [(s.id, stored[s.id], found.metadata[s.id]) for s in found.in_use() if s.id in same]
    lost = {
        "patient": [i for i, old, new in kept if "patient" in old.columns.keys() - new.columns],
        "split": [i for i, old, new in kept if old.split and not new.split],
        "label": [i for i, old, new in kept if old.label and not new.label],
    }
    why = "as a new table or --layout replaces the old"
    return [line for name, ids in lost.items() for line in _listed(ids, f"lost the {name}, {why}")]


def summary_of(
    store: str, found: Inputs, plan: Plan, past: StoreHistory, root: Root, *, afresh: bool
) -> Summary:
    """All that is known before any scan is cropped."""
    reasons = {scan.id: found.metadata[scan.id].retired or "" for scan in found.scans}
    excluded = {i: r.removeprefix(EXCLUDED) for i, r in reasons.items() if r.startswith(EXCLUDED)}
    before, passed_over = past.recipe.excluded(), passed_over_in(found)
    origins = {scan_id: old_id for scan_id, (_, old_id) in found.recognised.items()}
    moved = {old_id: scan_id for scan_id, old_id in origins.items() if old_id != scan_id}

    notes = _listed([f"{old} to {new}" for old, new in moved.items()], "moved")
    notes += _listed(found.replaced, "replaced by other scans, which inherit no table's rows")
    back = [i for i, old_id in origins.items() if old_id in before and i not in excluded]
    notes += _listed(
        back, "no longer excluded, as a new list replaces the old", MOST_LINES_OF_A_KIND
    )
    notes += _losses(found, past.entries)
    out = [scan_id for scan_id, best in passed_over.items() if best in excluded]
    notes += _listed(out, "left out, as the best series of their study is excluded")
    if afresh and past.state.root:
        kept = set(origins.values())
        left = {path for path, scan_id, _ in past.recipe.scans() if path and scan_id not in kept}
        for path in sorted(left - found.recipe.sources.keys()):
            notes.append(f"The scans of {path} have left the store, as that SOURCE was not named.")
        if change := differences(root.params, past.state.root.params):
            notes.append(f"The parameters have changed: {change}.")
    if past.state.is_current and past.state.recipe is None and past.entries:
        notes.append(
            "The store's recipe was lost, and has been rebuilt from its scans. Pass any tables and "
            "--layout again, for the scans that it did not hold."
        )
    if past.id_map:
        notes.append(f"The anonymous ids are explained in {past.id_map.path}; keep it private.")
    return Summary(
        store,
        unchanged=plan.unchanged,
        relabelled=plan.relabelled,
        failures=[Failure(s.id, cause) for s in found.in_use() if (cause := found.problem(s))],
        gone=sorted(plan.gone, key=natural_key),
        excluded=excluded,
        passed_over=passed_over,
        skipped=found.skipped,
        notes=[*found.notes, *notes],
        method=root.params.method,
    )
