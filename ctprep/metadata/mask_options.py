"""What --masks and --roi state."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping

from ctprep.errors import CtprepError
from ctprep.masks.listing import on_disk
from ctprep.masks.names import bare
from ctprep.metadata.recipe import MaskOptions, MaskSet

CLEAR = "none"  # as the value of --masks, --roi or --points
Path = str | os.PathLike[str]


def mask_options(masks: Iterable[Path] | Mapping[str, Path], roi: Iterable[str]) -> MaskOptions:
    given, names = list(masks), tuple(dict.fromkeys(roi))
    if isinstance(masks, Mapping):
        sets = [_mask_set(name, path) for name, path in masks.items()]
    else:
        sets = [] if given == [CLEAR] else [_mask_set(*_split(each)) for each in given]
    for name, count in Counter(each.name.casefold() for each in sets).items():
        if count > 1:
            raise CtprepError(
                f"{count} masks are called {name!r}; name each, as in --masks lung=PATH"
            )
    kept = () if names == (CLEAR,) else names
    return MaskOptions(tuple(sets) if given else None, kept if names else None)


def default_name(location: str) -> str:
    return bare(os.path.basename(location))


def absolute(path: Path) -> str:
    """Spelled as a SOURCE is: only a link at the very end keeps its own name."""
    parent, name = os.path.split(os.path.abspath(os.path.expanduser(path)))
    return os.path.join(os.path.realpath(parent), name)


def _split(value: Path) -> tuple[str | None, Path]:
    if isinstance(value, str) and "=" in value and not on_disk(value):
        name, _, path = value.partition("=")
        return (None, value) if "/" in name else (name, path)
    return None, value


def _mask_set(name: str | None, path: Path) -> MaskSet:
    location = absolute(path)
    if not os.fspath(path) or not on_disk(location):
        raise CtprepError(
            f"--masks: {os.fspath(path)!r} does not exist. Name a file, folder or zip of masks, "
            "as in --masks lung=FOLDER"
        )
    name = default_name(location) if name is None else name
    is_reserved = name.startswith((".", "__")) or name == "zarr.json"
    if not name.strip() or is_reserved or not name.isprintable() or {"/", "\\"} & set(name):
        raise CtprepError(f"{name!r} cannot name a mask; give another, as in --masks lung={path}")
    return MaskSet(name, location)
