"""How often Grad-CAM++'s hottest point lies on a phantom's lesion, trained and untrained."""

import os
import tempfile
from dataclasses import replace

import click
import numpy as np
import torch

import ctprep
from benchmarks.timing import print_header, print_row
from ctprep.phantom import dataset_phantoms, write_dataset
from train import fit
from train.engine.inference import probabilities
from train.models.build import build_model
from train.models.gradcam import grad_cam_pp


@click.command()
@click.option("--backbone", default="efficientnet_b0.ra_in1k")
@click.option("--size", default=224)
@click.option("--epochs", default=3)
def main(**changes: object) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write_dataset()
        write_dataset("unseen", scans=24, seed=1)
        ctprep.crop()
        ctprep.crop("unseen", "unseen.zarr")
        run = fit("e2d", slices=8, device="cpu", **changes)
        trained = run.load_model("best-auc", torch.device("cpu"))
        models = {
            "trained": trained,
            "random": build_model(replace(run.settings, weights="none"), 2).eval(),
        }

        view, store = run.input, ctprep.open("unseen.zarr")
        hits: dict[str, list[bool]] = {name: [] for name in models}
        for scan_id, phantom in dataset_phantoms(scans=24, seed=1).items():
            if not phantom.positive:
                continue
            scan = store[scan_id]
            pixels = view.read(scan)
            right = probabilities(trained, pixels, [len(pixels)])[:, 1] >= 0.5
            maps = {name: grad_cam_pp(model, pixels, 1) for name, model in models.items()}
            for item, index in enumerate(view.indices(scan)):
                lesions = phantom.draw(scan.window[0] + index).lesions
                for name, heat in maps.items() if right[item] and lesions.any() else ():
                    hottest = np.unravel_index(int(heat[item].argmax()), heat[item].shape)
                    stored = (np.array(hottest) + 0.5) * scan.size / view.size - 0.5
                    _, row, column = scan.to_source(index, *stored).round().astype(int)
                    hits[name].append(lesions[row, column])
    print_header("weights", "slices", "hottest point on a lesion")
    for name, found in hits.items():
        print_row(name, len(found), f"{np.mean(found):.0%}")


if __name__ == "__main__":
    main()
