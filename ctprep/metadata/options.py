"""The input options that `crop`, `manifest` and `predict --source` share."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, TypeVar

from ctprep.errors import CtprepError
from ctprep.metadata.key_column import stated_column
from ctprep.metadata.mask_options import mask_options
from ctprep.metadata.points import read_points
from ctprep.metadata.recipe import ColumnOptions, MaskOptions
from ctprep.metadata.table import UserTable, read_table
from ctprep.params import ReadOptions

Path = str | os.PathLike[str]
Options = TypeVar("Options", ReadOptions, ColumnOptions)


def as_tuple(value: Any) -> tuple[Any, ...]:
    return (value,) if isinstance(value, str | os.PathLike) else tuple(value or ())


def stated_over(earlier: Options, stated: Options) -> Options:
    """What a run leaves out stays as it was."""
    return replace(earlier, **{n: v for n, v in asdict(stated).items() if v not in (None, ())})


@dataclass(frozen=True)
class InputOptions:
    reading: ReadOptions
    columns: ColumnOptions
    labels: list[UserTable]
    exclude: list[UserTable]
    series: str | None
    masks: MaskOptions
    points: list[UserTable]

    @classmethod
    def of(
        cls,
        *,
        labels: Path | Sequence[Path] | None = None,
        exclude: Path | Sequence[Path] | None = None,
        series: str | None = None,
        masks: Path | Sequence[Path] | Mapping[str, Path] | None = None,
        roi: str | Sequence[str] | None = None,
        points: Path | Sequence[Path] | None = None,
        **others: Any,
    ) -> "InputOptions":
        """The tables are read at once, so that a wrong one is reported before any long search."""
        if series not in ("all", "best", None):
            raise CtprepError(f"series must be all or best: {series!r}")
        names = {f.name: as_tuple(others.pop(f.name, None)) for f in fields(ColumnOptions)}
        known = [name for stated in names.values() for name in stated]
        tables, lists = (
            [read_table(path, known=known) for path in as_tuple(paths)]
            for paths in (labels, exclude)
        )
        of_points = [read_points(path, known) for path in as_tuple(points)]
        also = {"key": lists + of_points, "keep_column": of_points}
        for option, stated in names.items():
            for name in stated:
                _require_column(option, name, tables + also.get(option, []))
        of_masks = mask_options(
            masks if isinstance(masks, Mapping) else as_tuple(masks), as_tuple(roi)
        )
        reading, columns = ReadOptions(**others), ColumnOptions(**names)
        return cls(reading, columns, tables, lists, series, of_masks, of_points)


def _require_column(option: str, name: str, tables: list[UserTable]) -> None:
    flag = "--" + option.replace("_", "-")
    if not tables and option != "keep_column":  # which may be meant for a manifest
        raise CtprepError(f"{flag} names a column of a table; pass that table as --labels too")
    if tables and not any(stated_column(table, [name]) for table in tables):
        present = ", ".join(dict.fromkeys(c for table in tables for c in table.header))
        raise CtprepError(f"{flag}: no table has a column {name!r}. The columns are {present}")
