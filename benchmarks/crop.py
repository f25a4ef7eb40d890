"""`ctprep crop` on real JPEG scans: against decoding alone, MONAI and TorchIO, and on Dask."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click
from distributed import SubprocessCluster

from benchmarks.timing import CTPREP, SHARED, Timing, print_header, print_row, timed

PEER = [sys.executable, "-m", "benchmarks.peers"]
RATIOS = {
    "crop against decoding": ("crop", "decode only"),
    "MONAI against crop": ("MONAI", "crop"),
    "TorchIO against crop": ("TorchIO", "crop"),
    "one core against two": ("crop", "two cores"),
    "two cores against Dask on the same two": ("two cores", "Dask"),
    "a rerun against the first run": ("rerun", "two cores"),
    "lungs against ssfl, both at alpha 1": ("lungs", "ssfl, alpha 1"),
    "lungs against ssfl, both at alpha 0.5": ("lungs, alpha 0.5", "crop"),
}


@contextmanager
def dask_address() -> Iterator[str]:
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with SubprocessCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        cluster.wait_for_workers(2)
        yield cluster.scheduler_address


@click.command()
@click.option("--scans", type=Path, default=SHARED / "jpeg-scans", help="Folders of 0.jpg, 1.jpg…")
@click.option("--slices", default=20_000, help="The scans are repeated up to this many slices.")
@click.option("--repeats", default=3, help="Of the first four runs; the best counts.")
@click.option("--only", multiple=True, help="Names of runs.")
def main(scans: Path, slices: int, repeats: int, only: tuple[str, ...]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        source, out = Path(scratch, "source"), Path(scratch, "out")
        source.mkdir()
        total = 0
        while total < slices:
            for scan in sorted(scans.resolve().iterdir()):
                (source / f"{scan.name}-{total}").symlink_to(scan)
                total += len(list(scan.glob("*.jpg")))

        crop = [*CTPREP, "crop", source, "--store", out]
        runs = {  # the command, and its cores
            "decode only": ([*PEER, "decode", source, out], 1),
            "crop": (crop, 1),
            "two cores": (crop, 2),
            "rerun": (crop, 2),
            "Dask": (crop, 2),
            "ssfl, alpha 1": ([*crop, "--alpha", 1], 1),
            "lungs": ([*crop, "--method", "lungs"], 1),
            "lungs, alpha 0.5": ([*crop, "--method", "lungs", "--alpha", 0.5], 1),
            "MONAI": ([*PEER, "monai", source, out], 1),
            "TorchIO": ([*PEER, "torchio", source, out], 1),
        }
        best: dict[str, Timing] = {}
        for name in [*runs][:4] * repeats + [*runs][4:]:  # in turns, so a busy moment hurts all
            if only and name not in only:
                continue
            if name != "rerun":
                shutil.rmtree(out, ignore_errors=True)
            command, cores = runs[name]
            with ExitStack() as stack:
                more = (
                    ["--scheduler", stack.enter_context(dask_address())] if name == "Dask" else []
                )
                timing = timed(*command, *more, cores=cores)
            best[name] = min(timing, best.get(name, timing))

    print_header(f"{total:,} slices", "ms a slice", "peak MB, parent", "worker")
    for name, (seconds, parent, worker) in best.items():
        print_row(name, f"{1000 * seconds / total:.3f}", f"{parent:.0f}", f"{worker:.0f}")
    print_header("time of", "ratio")
    for title, (first, second) in RATIOS.items():
        if first in best and second in best:
            print_row(title, f"{best[first].seconds / best[second].seconds:.3f}")
    bare = min(timed(sys.executable, "-c", "import click").seconds for _ in range(10))
    usage = min(timed(*CTPREP, "--help").seconds for _ in range(10))
    print_row("--help against `import click`", f"{usage / bare:.2f}")


if __name__ == "__main__":
    main()
