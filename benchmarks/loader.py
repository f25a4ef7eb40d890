"""Random slices from a store on one core, against decoding, cropping and resizing the JPEGs."""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click
import cv2
import numpy as np
import torch

import ctprep
from benchmarks.plain_loop import JpegSlices
from benchmarks.timing import SHARED, print_header, print_row
from train import SliceDataset


def slices_a_second(read: Callable[[int], object], items: int) -> float:
    order = np.random.default_rng(0).permutation(items)[:4000].tolist()
    started = time.perf_counter()
    for item in order:
        read(item)
    return len(order) / (time.perf_counter() - started)


@click.command()
@click.option("--scans", type=Path, default=SHARED / "jpeg-scans")
@click.option("--count", default=240, help="The scans are repeated up to this many.")
def main(scans: Path, count: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        originals = sorted(scans.resolve().iterdir())
        Path(scratch, "data").mkdir()
        for number in range(count):
            Path(scratch, "data", str(number)).symlink_to(originals[number % len(originals)])
        ctprep.crop(Path(scratch, "data"), Path(scratch, "store"))
        store = ctprep.open(Path(scratch, "store"))
        os.sync()
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        cv2.setNumThreads(1)
        torch.set_num_threads(1)
        print_header(f"{count} scans, slices/s", "JPEG files", "store, with KDS", "ratio")
        for size in (384, 224):
            files, stored = JpegSlices(store, size), SliceDataset(store.path, size=size)
            plain = slices_a_second(files.grey, len(files))
            ours = slices_a_second(stored.__getitem__, len(stored))
            print_row(f"{size} px", f"{plain:.0f}", f"{ours:.0f}", f"{ours / plain:.1f}")


if __name__ == "__main__":
    main()
