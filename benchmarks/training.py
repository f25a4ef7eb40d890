"""Training speed on a phantom store, against a plain loop and against one resident batch."""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, repeat
from pathlib import Path

import click
import numpy as np
import torch

import ctprep
from benchmarks.plain_loop import plain_steps
from benchmarks.timing import print_header, print_row
from ctprep.support.memory import keep_freed
from train.command import FREED_BYTES_KEPT
from train.data.classes import Classes
from train.data.targets import read_labels
from train.engine.loop import epoch_pass, make_loader
from train.engine.step import Step, make_accelerator
from train.models.build import build_model
from train.models.settings import RANDOM, recipe
from train.runs.record import Run


def steps_a_second(steps: Iterator[object], seconds: float) -> tuple[float, float]:
    """The steady rate, and the seconds that the warm-up took."""
    cuda = torch.cuda.is_available()

    def run(count: int) -> float:
        started = time.perf_counter()
        for _ in range(count):
            next(steps)
        if cuda:
            torch.cuda.synchronize()
        return time.perf_counter() - started

    warm_up = run(20 if cuda else 2)
    done, spent = 0, 0.0
    while spent < seconds:
        spent += run(100 if cuda else 1)
        done += 100 if cuda else 1
    return done / spent, warm_up


def time_trainer(
    run: Run, store: ctprep.Store, seconds: float, *, compile: bool = False, fp16: bool = False
) -> list[tuple]:
    """The rate from the store, and with one batch resident on the device."""
    settings, accelerator = run.settings, make_accelerator(fp16=fp16)
    model = build_model(settings, 2)
    # Ten times over, for epochs long enough that their start does not dominate.
    scans = [scan for scan in store if scan.label] * 10
    labels = read_labels(store, run.classes.targets)
    loader = make_loader(
        run, scans, labels, accelerator.device, per_slice=model.per_slice, training=True
    )
    step = Step(
        model, settings, loader.dataset.labels, accelerator, batch=settings.batch, compile=compile
    )

    batches = loader.stream(epoch_pass(len(loader.dataset), run, e, accelerator) for e in count())
    from_store = steps_a_second(map(step, batches), seconds)
    resident = next(batches)
    batches.close()
    return [from_store, steps_a_second(map(step, repeat(resident)), seconds)]


@click.command()
@click.option("--model", "models", multiple=True, default=["e2d"], help="e2d or ctnet; repeatable.")
@click.option("--backbone", help="Default: the model's.")
@click.option("--size", type=int, help="Default: the model's.")
@click.option("--seconds", type=float, help="For each timing. Default: 5 on a GPU, 30 on a CPU.")
@click.option("--compile/--no-compile", default=torch.cuda.is_available())
def main(models: list[str], seconds: float | None, compile: bool, **changes: object) -> None:
    device = make_accelerator().device
    seconds = seconds or (5 if device.type == "cuda" else 30)
    name = torch.cuda.get_device_name() if device.type == "cuda" else "CPU"
    with tempfile.TemporaryDirectory() as scratch:
        ctprep.phantom.write_dataset(Path(scratch, "data"), scans=64, slices=110)
        ctprep.crop(Path(scratch, "data"), Path(scratch, "store"))
        store = ctprep.open(Path(scratch, "store"))
        for model in models:
            settings = replace(
                recipe(model), weights=RANDOM, **{n: v for n, v in changes.items() if v}
            )
            title = f"{model}, {settings.backbone} at {settings.size} px, {name}"
            print_header(title, "steps/s", "× plain", "share of resident", "warm-up, s")
            plain = None
            if model == "e2d":
                steps = plain_steps(store, settings.backbone, settings.size, settings.batch, device)
                plain, warm_up = steps_a_second(steps, seconds)
                del steps
                print_row("plain loop", f"{plain:.3g}", "1.00", "", f"{warm_up:.0f}")
            keep_freed(FREED_BYTES_KEPT)
            classes = Classes(("negative", "positive"), "positive")
            run = Run(Path(scratch), settings, store.params, classes, store.path)
            variants = {"train": {}} | (
                {"train, fp16": {"fp16": True}} if device.type == "cuda" else {}
            )
            variants |= {"train, compiled": {"compile": True}} if compile else {}
            timings = {}
            for variant, options in variants.items():
                (rate, warm_up), (resident, _) = time_trainer(run, store, seconds, **options)
                timings[variant] = np.array([warm_up, 1 / rate])
                print_row(
                    variant,
                    f"{rate:.3g}",
                    f"{rate / plain:.2f}" if plain else "",
                    f"{rate / resident:.0%}",
                    f"{warm_up:.0f}",
                )
            if compile:
                wait, extra = timings["train, compiled"] - timings["train"]
                after = f"after {wait / -extra:,.0f} steps" if extra < 0 else "never"
                print(f"\nCompiling pays off {after}; see STEPS_WORTH_COMPILING.")


if __name__ == "__main__":
    main()
