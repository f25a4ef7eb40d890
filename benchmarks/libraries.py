"""The trainer's own code against what could replace it, in CPU time on one thread."""

import time
from collections.abc import Callable
from dataclasses import replace

import click
import kornia.augmentation as kornia
import numpy as np
import torch
from pytorch_grad_cam import GradCAMPlusPlus

from benchmarks.timing import print_header, print_row
from ctprep.support.memory import keep_freed
from train.command import FREED_BYTES_KEPT
from train.data import augment as ours
from train.engine.inference import probabilities, with_batch_norm_folded
from train.models.build import build_model
from train.models.gradcam import grad_cam_pp
from train.models.settings import RANDOM, recipe


def compare(title: str, repeats: int, own: Callable, other: Callable) -> None:
    """The two take turns, so that other load on the machine affects them alike."""
    times = np.empty((repeats + 1, 2))
    for row in times:
        for column, function in enumerate((own, other)):
            started = time.process_time()
            function()
            row[column] = time.process_time() - started
    mine, theirs = 1000 * times[1:].mean(axis=0)
    print_row(title, f"{mine:.0f}", f"{theirs:.0f}", f"{theirs / mine:.2f}")


def kornia_augmentation() -> torch.nn.Module:
    """The same steps, for values in 0..1. One hole stands in for our eight."""
    shift, zoom = (ours.SHIFT,) * 2, (1 - ours.SCALE, 1 + ours.SCALE)
    return torch.nn.Sequential(
        kornia.RandomHorizontalFlip(),
        kornia.RandomAffine(ours.DEGREES, shift, zoom, padding_mode="reflection"),
        kornia.RandomContrast((1 - ours.CONTRAST, 1 + ours.CONTRAST), p=0.5),
        kornia.RandomBrightness((1 - ours.BRIGHTNESS, 1 + ours.BRIGHTNESS), p=0.5),
        kornia.RandomErasing((ours.HOLE_SIDE**2,) * 2, (1, 1), p=ours.DROPOUT_CHANCE),
    )


@click.command()
@click.option("--slices", default=4, help="For the two comparisons that run E2D's model.")
def main(slices: int) -> None:
    torch.set_num_threads(1)
    keep_freed(FREED_BYTES_KEPT)
    torch.manual_seed(0)
    rng, settings = np.random.default_rng(0), replace(recipe("e2d"), weights=RANDOM)
    batch = torch.randint(256, (settings.batch, 1, settings.size, settings.size), dtype=torch.uint8)
    print_header("E2D at 384 px", "ours, ms", "other, ms", "our speed")

    library = kornia_augmentation()
    compare(
        "augmenting a batch, against kornia",
        30,
        lambda: ours.augment(batch, torch.from_numpy(ours.draw_augmentations(len(batch), rng))),
        lambda: library(batch / 255),
    )

    model = build_model(settings, 2).to(memory_format=torch.channels_last).eval()
    pixels, folded = batch[:slices, 0], with_batch_norm_folded(model)
    compare(
        "prediction, against unfolded batch norm",
        5,
        lambda: probabilities(folded, pixels, [slices]),
        lambda: probabilities(model, pixels, [slices]),
    )

    reference = GradCAMPlusPlus(model, [model.backbone.bn2])
    own_model = build_model(settings, 2).to(memory_format=torch.channels_last).eval()  # no hooks
    compare(
        "Grad-CAM++, against grad-cam",
        2,
        lambda: grad_cam_pp(own_model, pixels, 1),
        lambda: reference(model.arrange(pixels).float(), [lambda logits: logits[1]] * slices),
    )


if __name__ == "__main__":
    main()
