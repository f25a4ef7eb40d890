"""A store's columns by name, and their cells. A blank is never filled from another column."""

import re
from collections.abc import Iterable
from functools import cache

from ctprep import CtprepError, Scan, Store
from ctprep.support.columns import column_key
from ctprep.support.text import natural_key, some_of
from ctprep.support.vocabulary import answer_named, is_yes_no, labels_named, simplified
from train.models.settings import LABEL

ATTRIBUTES = (LABEL, "split", "patient")  # of a scan, with or without a table


@cache
def spelling(name: str) -> str:
    """`Lung nodule` is `lung_nodule`. Signs count, as in `ER+` and `ER-`, or `<3mm` and `>3mm`."""
    return re.sub(r"[\s_]|(?<=[^\W\d])[-.](?=\w)", "", name.casefold())


def stored_columns(store: Store) -> list[str]:
    """Each once, though two tables may spell it differently."""
    names = {name for scan in store for name in scan.columns}
    names |= {LABEL} if any(scan.label for scan in store) else set()
    return list({spelling(name): name for name in sorted(names, key=natural_key)}.values())


def column_named(store: Store, name: str, option: str) -> str:
    """The store's own spelling of a column."""
    stored = stored_columns(store)
    columns = list(dict.fromkeys([*stored, *ATTRIBUTES]))
    for form, wanted in (
        (spelling, spelling(name)),
        (simplified, simplified(name)),
        (simplified, column_key(name)),
    ):
        if len(found := [column for column in columns if form(column) == wanted]) == 1:
            return found[0]
    raise CtprepError(
        f"{store.path} has no column {name!r} for {option}, or it is blank for every scan. It has "
        f"{some_of(stored, 30) or 'none'}. Add a table with `ctprep crop --labels FILE`, and "
        "--keep-column if it was withheld"
    )


def cell(scan: Scan, column: str) -> str:
    if column in ATTRIBUTES:
        return getattr(scan, column) or ""
    if column in scan.columns:
        return scan.columns[column]
    cells = {scan.entry.label_column or "": scan.label or ""} | dict(scan.columns)
    return next((text for name, text in cells.items() if spelling(name) == spelling(column)), "")


def classes_in(scans: Iterable[Scan], column: str, yes_no: bool | None = None) -> list[str | None]:
    """Cells are read as `crop` reads a label column, with None for a blank.

    `yes_no` says whether 1 and 0 are answers, and not grades. By default all the cells decide.
    """
    if column == LABEL:
        return [scan.label for scan in scans]
    cells = [cell(scan, column) for scan in scans]
    names = labels_named(set(cells))
    if is_yes_no(filter(None, names.values())) if yes_no is None else yes_no:
        names = {text: answer_named(name) or name for text, name in names.items()}
    return [names[text] or None for text in cells]
