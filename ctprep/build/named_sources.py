"""Which sources a run reads: those that the user names, or else the store's own."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from ctprep.errors import CtprepError
from ctprep.metadata.manifest import Listed, is_manifest, read_manifest
from ctprep.metadata.options import Path, as_tuple
from ctprep.metadata.recipe import NO_SOURCE, Recipe

DEFAULT_SOURCE = "data"


class NamedSource(NamedTuple):
    listed: list[Listed] | None = None  # what manifests say of it; None if the run named no source
    stands_for: str | None = None  # the store's missing source, which this one must prove to be


def given_sources(sources: Path | Sequence[Path]) -> dict[str, NamedSource]:
    """By absolute path. A manifest names each source that it lists."""
    manifests: dict[str, list[Listed]] = {}
    for source in map(_resolved, as_tuple(sources)):
        if not is_manifest(source):
            manifests.setdefault(source, [])
            continue
        for root, listed in read_manifest(source).items():
            manifests.setdefault(_resolved(root), []).append(listed)
    return {path: NamedSource(listed) for path, listed in manifests.items()}


def own_sources(recipe: Recipe, store: str | None) -> dict[str, NamedSource]:
    """One that is missing may have moved with the store, so it is looked for beside that."""
    named = {}
    for path in sorted(recipe.sources.keys() - {NO_SOURCE}):
        beside = os.path.join(os.path.dirname(store or ""), os.path.basename(path))
        if os.path.exists(path):
            named[path] = NamedSource()
        elif os.path.exists(beside) and beside not in recipe.sources:
            named[beside] = NamedSource(stands_for=path)
        else:
            raise missing_source(path)
    return named or given_sources(DEFAULT_SOURCE)


def missing_source(path: str) -> CtprepError:
    return CtprepError(
        f"the store's source {path} does not exist. Mount its disk, or name the SOURCEs to read, "
        "as in `ctprep crop FOLDER`; a source that has moved is recognised"
    )


def _resolved(source: Path) -> str:
    """An absolute path. A link keeps its own name, which may become an id."""
    parent, name = os.path.split(os.path.abspath(os.path.expanduser(source)))
    path = os.path.join(os.path.realpath(parent), name)
    if not os.path.exists(path):
        raise CtprepError(
            f"{source} does not exist. Name the folder that holds your scans, as in "
            "`ctprep crop FOLDER`, or write example scans with `ctprep demo`"
        )
    return path
