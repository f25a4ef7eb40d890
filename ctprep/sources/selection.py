"""What --labels, --exclude and --series do to the scans that were found."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from ctprep.errors import CtprepError
from ctprep.sources.best_series import passed_over
from ctprep.sources.found import Discovery, Found
from ctprep.sources.labels import columns_by_scan, with_columns
from ctprep.sources.matching import Match, Matcher
from ctprep.sources.probe import HeaderCache
from ctprep.sources.table import UserTable, read_table
from ctprep.summary import counted, some_of
from ctprep.vocabulary import is_identifier, key_kind, simplified

Path = str | os.PathLike[str]
MOST_ROWS_NAMED = 10


@dataclass
class Selected:
    scans: list[Found]
    excluded: dict[str, str]  # id to reason
    passed_over: dict[str, str]  # id to that of its study's best series
    notes: list[str] = field(default_factory=list)


class Selection:
    """Reads the tables at once, so that a wrong one is reported before any long search."""

    def __init__(self, labels: Path | None, exclude: Path | None, series: str) -> None:
        if series not in ("all", "best"):
            raise CtprepError(f"series must be all or best: {series!r}")
        self.labels = None if labels is None else read_table(labels)
        self.exclude = None if exclude is None else read_table(exclude)
        self._best_only = series == "best"

    def apply(
        self, found: Discovery, caches: Mapping[str, HeaderCache], excluded: Mapping[str, str]
    ) -> Selected:
        """`excluded` holds an earlier run's exclusions, which stand unless a new list is given."""
        scans, matcher = found.scans, Matcher(found.scans, caches)
        selected = Selected([], {}, {})
        if self.labels is not None:
            match = matcher.match(self.labels)
            if self.labels.rows and not match.rows:
                raise CtprepError(_none_matched(self.labels, match, scans))
            columns = columns_by_scan(self.labels, match)
            scans = [with_columns(s, s.columns | columns.get(s.id, {})) for s in scans]
            selected.notes += _unmatched(self.labels, match) + _not_stored(self.labels, match)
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
            selected.excluded = {
                s.id: excluded[s.stored_id] for s in scans if s.stored_id in excluded
            }
        scans = [scan for scan in scans if scan.id not in selected.excluded]
        if self._best_only:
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


def _none_matched(table: UserTable, match: Match, scans: list[Found]) -> str:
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


def _not_stored(table: UserTable, match: Match) -> list[str]:
    columns = [
        c
        for c in table.header
        if is_identifier(c) and c != match.column and key_kind(c) != "patient"
    ]
    return (
        [f"Columns that identify people are not stored: {', '.join(columns)}."] if columns else []
    )
