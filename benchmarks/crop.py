"""`ctprep crop` on real JPEG scans, against decoding alone, MONAI and TorchIO."""

import shutil
import sys
import tempfile
from pathlib import Path

import click

from benchmarks.timing import CTPREP, SHARED, Timing, print_header, print_row, timed


@click.command()
@click.option("--scans", type=Path, default=SHARED / "jpeg-scans", help="Folders of 0.jpg, 1.jpg…")
@click.option("--slices", default=20_000, help="The scans are repeated up to this many slices.")
@click.option("--repeats", default=3, help="The best counts. MONAI and TorchIO run once.")
@click.option("--peers/--no-peers", default=True)
def main(scans: Path, slices: int, repeats: int, peers: bool) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        source, out = Path(scratch, "source"), Path(scratch, "out")
        source.mkdir()
        total = 0
        while total < slices:
            for scan in sorted(scans.resolve().iterdir()):
                (source / f"{scan.name}-{total}").symlink_to(scan)
                total += len(list(scan.glob("*.jpg")))

        crop = [*CTPREP, "crop", source, "--store", out]
        peer = [sys.executable, "-m", "benchmarks.peers"]
        runs = {
            "decode only": ([*peer, "decode", source, out], 1, repeats),
            "crop": (crop, 1, repeats),
            "crop, two cores": (crop, 2, repeats),
            "MONAI": ([*peer, "monai", source, out], 1, peers),
            "TorchIO": ([*peer, "torchio", source, out], 1, peers),
        }
        best: dict[str, Timing] = {}
        for repeat in range(repeats):  # in turns, so that a busy moment hurts all alike
            for name, (command, cores, times) in runs.items():
                if repeat < times:
                    timing = timed(*command, cores=cores)
                    best[name] = min(timing, best.get(name, timing))
                    shutil.rmtree(out)

    print_header(f"{total:,} slices", "ms a slice", "× crop's time", "peak MB (parent, worker)")
    for name, (seconds, parent, worker) in best.items():
        ratio = seconds / best["crop"].seconds
        print_row(
            name, f"{1000 * seconds / total:.2f}", f"{ratio:.2f}", f"{parent:.0f}, {worker:.0f}"
        )
    print(f"\ncrop against decoding: {best['crop'].seconds / best['decode only'].seconds:.2f}×")
    print(f"two cores against one: {best['crop'].seconds / best['crop, two cores'].seconds:.2f}×")
    bare = min(timed(sys.executable, "-c", "import click").seconds for _ in range(10))
    usage = min(timed(*CTPREP, "--help").seconds for _ in range(10))
    print(f"--help against `import click`: {usage / bare:.2f}×")


if __name__ == "__main__":
    main()
