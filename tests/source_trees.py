"""Sources made of empty pictures, for tests of what paths and names show. No pixel is read."""

import os
from pathlib import Path

from ctprep.metadata.folder_names import fields_from_paths
from ctprep.metadata.layout_advice import layout_advice
from ctprep.params import ReadOptions
from ctprep.sources.contents import read_contents
from ctprep.sources.discovery import find_scans
from ctprep.sources.header_cache import HeaderCache
from ctprep.support.workers import Workers


def touch(*paths):
    for path in map(Path, paths):
        ("data" / path).parent.mkdir(parents=True, exist_ok=True)
        ("data" / path).touch()


def stacks(*folders):
    touch(*(f"{folder}/{number}.png" for folder in folders for number in range(3)))


def discover(source="data", **options):
    contents = read_contents(os.path.abspath(source), HeaderCache(), Workers(1))
    return find_scans(contents, ReadOptions(**options))


def found(source="data"):
    return {scan.id: scan for scan in discover(source).scans}


def fields(source="data", anonymous=False, **options):
    scans = discover(source, **options).scans
    source = os.path.abspath(source)
    return fields_from_paths(source, scans, ReadOptions(**options), anonymous=anonymous)


def advice(anonymous=False, **options):
    scans, found = discover(**options).scans, fields(anonymous=anonymous, **options)
    lacking = ([s for s in scans if field not in found[s.id]] for field in ("label", "split"))
    source, reading = os.path.abspath("data"), ReadOptions(**options)
    held = [scan for scan in scans if found[scan.id].get("split") == "held-out"]
    return " ".join(
        layout_advice(source, scans, *lacking, reading, anonymous=anonymous, held_out=held)
    )
