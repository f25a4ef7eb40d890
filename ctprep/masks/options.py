"""What --masks and --roi state."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ctprep.errors import CtprepError
from ctprep.masks.listing import on_disk
from ctprep.masks.names import bare

CLEAR = "none"  # as the value of --masks, --roi or --points
Path = str | os.PathLike[str]


class MaskSet(NamedTuple):
    name: str
    location: str  # an absolute path


@dataclass(frozen=True)
class MaskOptions:
    """None where nothing was stated."""

    masks: tuple[MaskSet, ...] | None = None
    roi: tuple[str, ...] | None = None

    @classmethod
    def of(cls, masks: Iterable[Path] | Mapping[str, Path], roi: Iterable[str]) -> "MaskOptions":
        given, names = list(masks), tuple(dict.fromkeys(roi))
        if isinstance(masks, Mapping):
            sets = [_mask_set(name, path) for name, path in masks.items()]
        else:
            sets = [_mask_set(*_split(each)) for each in given if given != [CLEAR]]
        for name, count in Counter(each.name.casefold() for each in sets).items():
            if count > 1:
                raise CtprepError(
                    f"{count} masks are called {name!r}; name each, as in --masks lung=PATH"
                )
        return cls(
            tuple(sets) if given else None, (() if names == (CLEAR,) else names) if names else None
        )

    def over(self, earlier: "MaskOptions") -> "MaskOptions":
        """What a run leaves out stays as it was."""
        return MaskOptions(
            earlier.masks if self.masks is None else self.masks,
            earlier.roi if self.roi is None else self.roi,
        )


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
