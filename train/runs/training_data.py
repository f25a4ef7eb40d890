"""What a run remembers of its scans, and what that shows about the scans of any store."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import ctprep
from ctprep import CtprepError, Scan, Sketches, Store
from ctprep.support.atomic import write_atomically
from ctprep.support.text import counted, some_of
from train.data.targets import as_text, read_labels
from train.models.settings import LABEL
from train.runs.files import LABELS, SKETCHES
from train.runs.record import Run, read_json

# By content digest: each label that the scan had, and the column that it came from.
Labels = dict[str, list[tuple[str, str | None]]]


def _present_labels(run: Run, store: Store) -> dict[Scan, str]:
    labels = read_labels(store, run.classes.targets, run.classes.names)
    return {store[scan_id]: as_text(row) for scan_id, row in labels.items()}


def _column(run: Run, scan: Scan) -> str | None:
    targets = run.classes.targets
    return scan.entry.label_column if targets == (LABEL,) else ", ".join(targets)


def remember(run: Run, store: Store) -> None:
    """Sketch the scans that the run used. Keep the labels of all, held-out scans included."""
    labels: Labels = defaultdict(list)
    for scan, label in _present_labels(run, store).items():
        labels[scan.entry.content].append((label, _column(run, scan)))
    write_atomically(run.folder / LABELS, [json.dumps(labels).encode()], sync=True)
    sketches = Sketches.of(store[row["scan"]] for row in run.split_rows)
    write_atomically(run.folder / SKETCHES, [sketches.to_bytes()], sync=True)


@dataclass(frozen=True)
class Overlap:
    """Ids of the scans that a run has seen, or whose patient it has seen under any id."""

    trained: set[str]
    validated: set[str]
    unchecked: int  # the run's scans whose re-encoded copies could not be looked for


def find_overlap(run: Run, store: Store, scans: Sequence[Scan], *, by_name: bool) -> Overlap:
    rows, sketches, same_store = run.split_rows, _sketches(run, store), run.store == store.path
    stores = [store.path, run.store]
    found = ctprep.recognise(scans, rows, sketches, stores, by_name=by_name or same_store)
    if same_store:  # elsewhere an id means nothing, as ids repeat from one dataset to the next
        for position, row in enumerate(rows):
            found.get(row["scan"], set()).add(position)
    roles = {scan_id: {rows[p]["role"] for p in positions} for scan_id, positions in found.items()}
    sketched = set(sketches.contents.tolist())
    return Overlap(
        trained={scan_id for scan_id in roles if "train" in roles[scan_id]},
        validated={scan_id for scan_id in roles if "validation" in roles[scan_id]},
        unchecked=sum(row["content"] not in sketched for row in rows),
    )


def check_labels(
    run: Run, store: Store, scored: Sequence[Scan], skipped: Collection[str], *, same_outcome: bool
) -> list[str]:
    """Refuse a store that now holds another outcome than the run's. Returns warnings."""
    earlier, present = _labels(run), _present_labels(run, store)
    columns = {_column(run, scan) for scan in scored} - {None}
    # A copy that is skipped in an external store says nothing about that store's labels.
    known = [
        (scan, earlier[scan.entry.content])
        for scan in present
        if scan.entry.content in earlier and (scan.id not in skipped or run.store == store.path)
    ]
    for scan, before in known:
        now, then = _column(run, scan), {column for _, column in before}
        if now in columns and then.isdisjoint({now, None}) and not same_outcome:
            raise CtprepError(
                f"{run.folder} learned labels from {_origins(then)}, but {store.path} now labels "
                f"the same scans, such as {scan.id}, from {_origins({now})}. Restore the labels "
                "with `ctprep crop --labels`, or pass --same-outcome if both mean the same"
            )
    changed = {s: {label for label, _ in before} for s, before in known}
    changed = {scan: labels for scan, labels in changed.items() if present[scan] not in labels}
    classes = set(present.values())
    if not run.classes.multi_label and any(
        present[scan] not in run.classes.names or not old & classes for scan, old in changed.items()
    ):
        raise CtprepError(
            f"{store.path} was relabelled after training: its classes are now "
            f"{', '.join(sorted(classes))}, and {run.folder} learned "
            f"{', '.join(run.classes.names)}. Restore the labels, or train again"
        )

    warnings = []
    if changed:
        warnings.append(
            f"{counted(len(changed), 'label')} changed after {run.folder} was trained: "
            f"{some_of([scan.id for scan in changed])}."
        )
    learned = {column for before in earlier.values() for _, column in before}
    if None not in learned and (others := columns - learned):
        warnings.append(
            f"These labels come from {_origins(others)}, and those of {run.folder} from "
            f"{_origins(learned)}. Make sure that both mean the same outcome."
        )
    return warnings


def _origins(columns: set[str | None]) -> str:
    return " and ".join(sorted(f"the column {c!r}" if c else "class folders" for c in columns))


def _kept_file(run: Run, name: str) -> Path | None:
    """The folds of a run share its files."""
    folders = [run.folder]
    if (whole := run.folder.resolve()).name.startswith("fold-"):
        folders.append(whole.parent)
    return next((folder / name for folder in folders if (folder / name).exists()), None)


def _labels(run: Run) -> Labels:
    if path := _kept_file(run, LABELS):
        return dict(read_json(path))
    labels: Labels = defaultdict(list)
    for row in run.split_rows:
        labels[row["content"]].append((row["label"], None))
    return labels


def _sketches(run: Run, store: Store) -> Sketches:
    """A run of format 1 has none, so its scans are looked for in its own store and in `store`."""
    if path := _kept_file(run, SKETCHES):
        return Sketches.from_bytes(path.read_bytes(), str(path))
    stores = [store]
    if run.store != store.path:
        with suppress(CtprepError, OSError):
            stores.append(ctprep.open(run.store))
    wanted = {row["content"] for row in run.split_rows}
    scans = (scan for each in stores for scan in each.with_retired())
    return Sketches.of(scan for scan in scans if scan.entry.content in wanted)
