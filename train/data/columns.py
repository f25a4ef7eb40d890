"""A store's columns by name, and the classes in their cells."""

from collections.abc import Iterable

from ctprep import CtprepError, Scan, Store
from ctprep.support.columns import column_among, spelling
from ctprep.support.text import natural_key, some_of
from ctprep.support.vocabulary import answer_named, is_yes_no, labels_named
from train.models.settings import LABEL


def stored_columns(store: Store) -> list[str]:
    """Each once, though two tables may spell it differently."""
    names = {name for scan in store for name in scan.columns}
    names |= {LABEL} if any(scan.label for scan in store) else set()
    return list({spelling(name): name for name in sorted(names, key=natural_key)}.values())


def column_named(store: Store, name: str, option: str) -> str:
    """The store's own spelling of a column."""
    stored = stored_columns(store)
    if column := column_among(name, stored):
        return column
    raise CtprepError(
        f"{store.path} has no column {name!r} for {option}, or it is blank for every scan. It has "
        f"{some_of(stored, 30) or 'none'}. Add a table with `ctprep crop --labels FILE`, and "
        "--keep-column if it was withheld"
    )


def classes_in(scans: Iterable[Scan], column: str, yes_no: bool | None = None) -> list[str | None]:
    """Cells are read as `crop` reads a label column, with None for a blank.

    `yes_no` says whether 1 and 0 are answers, and not grades. By default all the cells decide.
    """
    if column == LABEL:
        return [scan.label for scan in scans]
    cells = [scan.value(column) or "" for scan in scans]
    names = labels_named(set(cells))
    if is_yes_no(filter(None, names.values())) if yes_no is None else yes_no:
        names = {text: answer_named(name) or name for text, name in names.items()}
    return [names[text] or None for text in cells]
