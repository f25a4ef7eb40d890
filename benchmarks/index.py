"""Opening, summing and extending a store whose index has many scans.

    python -m benchmarks.index [--scans 200000] [--masks 0]

The index and the recipe are made up, and only the first scan has pixels.
"""

import argparse
import sys
import tempfile
from base64 import b64encode
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image

import ctprep
from benchmarks.timing import CTPREP, print_header, print_row, timed
from ctprep.identity import Marks
from ctprep.metadata.recipe import EXCLUDE, LABELS, KeptRow, KeptTable, KnownScan, SourceRecipe
from ctprep.store.location import files_at
from ctprep.store.records import Entry
from ctprep.store.writer import Writer

SOURCE = "/data/screening-trial/manifest-1612365584013"
UID = "1.2.840.113654.2.55."
READINGS = {
    "`ctprep.open`, `len`": "len(store)",
    "`ctprep.open`, `store[0].read()`": "store[0].read()",
    "`ctprep.open`, each id, label and split": "[(s.id, s.label, s.split) for s in store]",
    "`ctprep.open`, each whole row": "[s.entry for s in store]",
}


def made_up(like: Entry, number: int, masks: int, random: Random) -> Entry:
    def digest(length: int = 8) -> str:
        return random.randbytes(length).hex()

    scan_id = f"trial/{100000 + number // 3}/{UID}{random.getrandbits(128)}"
    scan_id += f"/{UID}{random.getrandbits(128)}"
    slices, patient = random.randint(100, 500), f"patient-{digest()}"
    label = random.choice(["positive", "negative"])
    split = random.choice(["train", "train", "train", "val", "test"])
    columns = {"label": label, "split": split, "centre": f"centre {random.randint(1, 33)}"}
    columns |= {"age": str(random.randint(55, 74)), "sex": random.choice("FM")}
    columns |= {"kernel": random.choice(["B30f", "STANDARD", "FC51"])}
    flag = {"box-cuts-lung": f"about {random.randint(2, 9)}% of the lung lies outside the box"}
    return replace(
        like,
        id=scan_id,
        source=SOURCE,
        path=scan_id,
        fingerprint=digest(12),
        content=digest(),
        series=digest(),
        signature=b64encode(random.randbytes(256)).decode(),
        slices=slices,
        shape=[512, 512],
        window=[slices // 4, slices // 4 + slices // 2],
        area_share=random.random(),
        image_pixels=slices * 512**2,
        box_pixels=slices * random.randint(100_000, 200_000),
        shares_removed=slices * random.random(),
        flags=flag if random.random() < 0.1 else {},
        masks={
            f"mask{n}": {"dtype": "uint8", "voxels": voxels, "millilitres": voxels / 817, "cut": 0}
            for n, voxels in enumerate(random.sample(range(10**6), masks))
        },
        label=label,
        label_column="label",
        split=split,
        patient=patient,
        header_patient=patient,
        columns=columns,
        retired="excluded: motion" if random.random() < 0.01 else None,
    )


def known(entry: Entry, number: int) -> KnownScan:
    """It must give what the entry says, or the next run would amend the scan."""
    rows = {LABELS: [KeptRow("labels.csv", number, entry.columns)]}
    if entry.retired:
        rows[EXCLUDE] = [KeptRow("exclude.csv", number, {"reason": "motion"})]
    marks = Marks(entry.fingerprint, entry.slices, entry.series, entry.patient)
    return KnownScan(marks, entry.path, rows=rows)


def write_scan(folder: Path) -> Path:
    folder.mkdir(parents=True)
    pixels = np.random.default_rng(list(folder.name.encode())).integers(256, size=(8, 64, 64))
    for number, image in enumerate(pixels.astype(np.uint8)):
        Image.fromarray(image).save(folder / f"{number}.png")
    return folder.parent


def build(folder: Path, scans: int, masks: int) -> Path:
    store, random = folder / "data.zarr", Random(0)
    ctprep.crop(write_scan(folder / "first" / "a"), store, jobs=1)
    with Writer(files_at(store)) as writer:
        (like,), root, recipe = writer.entries.values(), writer.state.root, writer.state.recipe
        source = SourceRecipe(tables={LABELS: KeptTable(label_column="label")})
        writer.begin(root, {like.id}, [])
        writer.committed(like)
        for number in range(1, scans):
            entry = made_up(like, number, masks, random)
            writer.committed(entry)
            source.scans[entry.id] = known(entry, number)
        writer.save_recipe(replace(recipe, sources=recipe.sources | {SOURCE: source}))
        writer.finish()
    return store


def lists_in(store: Path) -> dict[tuple[Path, int], int]:
    """The size of each file of the index and the recipe, by its path and time."""
    paths = [*store.glob("index/*"), *store.glob("recipe/*")]
    return {(path, path.stat().st_mtime_ns): path.stat().st_size for path in paths}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scans", type=int, default=200_000)
    parser.add_argument("--masks", type=int, default=0, help="for each scan")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        store = build(Path(name), options.scans, options.masks)
        opening = f"import ctprep; store = ctprep.open({str(store)!r})"
        commands = {
            title: [sys.executable, "-c", f"{opening}; {code}"] for title, code in READINGS.items()
        }
        for flags in ([], ["--by", "centre"]):
            title = " ".join(["ctprep stats", *flags])
            commands[f"`{title}`"] = [*CTPREP, "stats", "--store", store, *flags]
        print_header(f"{options.scans:,} scans", "seconds", "MB")
        for title, command in commands.items():
            best = min(timed(*command, cores=1) for _ in range(3))
            print_row(title, f"{best.seconds:.2f}", f"{best.parent_mb:.0f}")

        before, source = lists_in(store), write_scan(Path(name, "second", "trial", "100500"))
        adding = timed(*CTPREP, "crop", source.parent, "--store", store, cores=1)
        print_row(
            "`ctprep crop`, one more scan", f"{adding.seconds:.2f}", f"{adding.parent_mb:.0f}"
        )
        after = lists_in(store)
        written = [size for file, size in after.items() if file not in before]
        print(
            f"\nThat run rewrote {len(written)} of the {len(after)} files of the index and the "
            f"recipe: {sum(written) / 1e6:.2f} of {sum(after.values()) / 1e6:.0f} MB."
        )


if __name__ == "__main__":
    main()
