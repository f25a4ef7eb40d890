"""Answers from raw JPEG files, and E2D's forward pass, with the models loaded."""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click
import torch

import ctprep
from benchmarks import peers
from benchmarks.plain_loop import plain_model
from benchmarks.timing import SHARED, print_header, print_row
from train import fit
from train.engine.inference import probabilities
from train.ensemble import Ensemble
from train.predict import predict


def best_of(repeats: int, function: Callable[[], object]) -> float:
    times = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
    return min(times[1:])


def as_plain_timm(ensemble: Ensemble) -> torch.nn.Module:
    """The trained weights in timm's own model, with each first filter spread over three colours."""
    (run,) = ensemble.runs
    trained, plain = run.load_model("best-auc", ensemble.device), plain_model(run.settings.backbone)
    weights = trained.backbone.state_dict()
    weights["conv_stem.weight"] = weights["conv_stem.weight"].repeat(1, 3, 1, 1) / 3
    plain[0].load_state_dict(weights)
    torch.nn.Sequential(plain[1], plain[2]).load_state_dict(trained.head.state_dict())
    return plain.eval()


@click.command()
@click.option("--scan", type=Path, default=SHARED / "jpeg-scans/lidc-0001", help="Made 300 long.")
def main(scan: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        Path("scan").mkdir()
        files = peers.jpegs(scan.resolve())
        for index in range(300):
            Path("scan", f"{index}.jpg").symlink_to(files[index * len(files) // 300])
        ctprep.phantom.write_dataset(scans=4, slices=8)
        ctprep.crop()
        ctnet = Ensemble(fit("ctnet", epochs=1, device="cpu"), device="cpu")
        e2d = Ensemble(fit("e2d", epochs=1, slices=4, batch=4, device="cpu"), device="cpu")

        print_header("300 slices", "ms", "ratio")
        floor = best_of(5, lambda: peers.decode([Path("scan")], Path()))
        answer = best_of(5, lambda: predict(ctnet, source="scan"))
        print_row("decode only, one core", f"{1000 * floor:.0f}", "1.00")
        print_row("CTNet from the files", f"{1000 * answer:.0f}", f"{answer / floor:.2f}")

        (raw,) = ctprep.RawScans("scan")
        pixels = e2d.runs[0].input._replace(slices=16).read(raw)
        model, plain = e2d.members[e2d.runs[0].params][0].model, as_plain_timm(e2d)
        colour = ((pixels[:, None] - model.mean) / model.std).repeat(1, 3, 1, 1)
        with torch.no_grad():
            slow = best_of(2, lambda: plain(colour))
            fast = best_of(2, lambda: probabilities(model, pixels, [16]))
            gap = (
                (plain(colour).sigmoid()[:, 0] - probabilities(model, pixels, [16])[:, 1])
                .abs()
                .max()
            )
        print_header("E2D, 16 slices", "ms a slice", "speed")
        print_row("plain timm", f"{1000 * slow / 16:.0f}", "1.00")
        print_row("train", f"{1000 * fast / 16:.0f}", f"{slow / fast:.2f}")
        print(f"\nlargest difference in probability: {gap:.1e}")


if __name__ == "__main__":
    main()
