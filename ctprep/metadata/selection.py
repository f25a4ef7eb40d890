"""Step 3, metadata: what --labels, --exclude and --series do to the scans that were found."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from ctprep.errors import CtprepError
from ctprep.metadata.best_series import passed_over
from ctprep.metadata.labels import columns_by_scan, with_columns
from ctprep.metadata.matching import Match, Matcher
from ctprep.metadata.table import UserTable, read_table
from ctprep.sources.scan import SourceScan
from ctprep.support.columns import column_key, is_identifier, key_kind
from ctprep.support.text import counted, some_of
from ctprep.support.vocabulary import simplified

Path = str | os.PathLike[str]
MOST_ROWS_NAMED = 10


@dataclass
class Selected:
    scans: list[SourceScan]
    excluded: dict[str, str]  # id to reason
    passed_over: dict[str, str]  # id to that of its study's best series
    notes: list[str] = field(default_factory=list)


class Selection:
    """Reads the tables at once, so that a wrong one is reported before any long search."""

    def __init__(self, labels: Path | None, exclude: Path | None, series: str | None) -> None:
        if series not in ("all", "best", None):
            raise CtprepError(f"series must be all or best: {series!r}")
        self.labels = None if labels is None else read_table(labels)
        self.exclude = None if exclude is None else read_table(exclude)
        self.series = series

    def apply(self, scans: list[SourceScan], excluded: Mapping[str, str]) -> Selected:
        """`excluded` holds an earlier run's exclusions by id. A new list replaces them."""
        matcher = Matcher(scans)
        selected = Selected([], {}, {})
        if self.labels is not None:
            match = matcher.match(self.labels)
            if self.labels.rows and not match.rows:
                raise CtprepError(_none_matched(self.labels, match, scans))
            columns = columns_by_scan(self.labels, match, matcher)
            scans = [with_columns(s, s.columns | columns.get(s.id, {})) for s in scans]
            selected.notes += _unmatched(self.labels, match) + _columns_note(
                self.labels, match, columns
            )
            if rest := [s.id for s in scans if s.id not in columns]:
                name = self.labels.name
                selected.notes.append(
                    f"{counted(len(rest), 'scan')} not in {name}: {some_of(rest)}."
                )
        if self.exclude is not None:
            match = matcher.match(self.exclude)
            reasons = [
                c
                for c in self.exclude.header
                if simplified(c) in ("reason", "why", "note", "comment")
            ]
            for row, members in match.rows:
                reason = row.cells[reasons[0]] if reasons else ""
                selected.excluded |= {scan.id: reason or "no reason given" for scan in members}
            selected.notes += _unmatched(self.exclude, match)
        else:
            selected.excluded = dict(excluded)
        scans = [scan for scan in scans if scan.id not in selected.excluded]
        if self.series == "best":
            selected.passed_over = {name: best.id for name, best in passed_over(scans).items()}
        selected.scans = [scan for scan in scans if scan.id not in selected.passed_over]
        return selected


def _named(table: UserTable, match: Match, most: int) -> list[str]:
    """Unmatched rows. Ids and UIDs are not repeated, as logs get passed around."""
    hidden = key_kind(match.column) not in ("scan", "any")
    return [
        table.where(row) + ("" if hidden else f" ({row.cells[match.column]!r})")
        for row in match.unmatched[:most]
    ]


def _none_matched(table: UserTable, match: Match, scans: list[SourceScan]) -> str:
    first = _named(table, match, 1)[0]
    return (
        f"no {match.column} of {table.name} matches a scan, starting with {first}. "
        f"The scans are called {some_of([scan.id for scan in scans])}"
    )


def _unmatched(table: UserTable, match: Match) -> list[str]:
    notes = [f"{row} matches no scan." for row in _named(table, match, MOST_ROWS_NAMED)]
    if len(match.unmatched) > MOST_ROWS_NAMED:
        notes.append(f"So do {len(match.unmatched) - MOST_ROWS_NAMED:,} more rows.")
    return notes


def _columns_note(table: UserTable, match: Match, columns: dict[str, dict[str, str]]) -> list[str]:
    stored = list(dict.fromkeys(name for cells in columns.values() for name in cells))
    withheld = [c for c in table.header if is_identifier(c) and column_key(c) not in stored]
    note = f"Stored from {table.name}: {', '.join(stored) or 'nothing'}."
    if withheld := [column for column in withheld if column != match.column]:
        note += f" Not stored, as they identify people: {', '.join(withheld)}."
    return [note]
