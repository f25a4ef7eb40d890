"""The training loop of every model."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import broadcast, gather_object
from tqdm import tqdm

from ctprep import CtprepError, Scan
from ctprep.support.atomic import write_atomically, write_text
from ctprep.support.progress import progress_bar, say
from ctprep.support.tables import to_csv
from train.data.datasets import ScanDataset, SliceDataset
from train.data.loader import Batch, Loader, Pass
from train.data.split import Fold
from train.data.targets import Labels
from train.engine.hardware import exact_float32, missing_for_compiling, on_first_process
from train.engine.inference import score_scans
from train.engine.step import STEPS_WORTH_COMPILING, Step
from train.engine.tracking import tracking
from train.models.build import build_model
from train.models.model import Model
from train.runs.checkpoints import Checkpoint, checkpoint_path, load_checkpoint, save_checkpoint
from train.runs.files import BEST_AUC, BEST_F1, CURVES, HISTORY, LAST
from train.runs.record import Run
from train.scoring.plots import plot_curves
from train.scoring.scores import LabelledPredictions

History = list[dict[str, Any]]

# Reading the loss waits for the GPU, so it is read only this often.
STEPS_BETWEEN_CHECKS = 100
SECONDS_BETWEEN_PLOTS = 30


def train_fold(
    run: Run,
    fold: Fold,
    accelerator: Accelerator,
    *,
    compile: bool | None,
    progress: bool,
    log: Sequence[str],
    on_epoch: Callable[[dict[str, Any]], object],
) -> History:
    """Train to the last epoch, from the last checkpoint where there is one."""
    settings, device = run.settings, accelerator.device
    last_path = checkpoint_path(run.folder, LAST)
    last = on_first_process(lambda: load_checkpoint(last_path) if last_path.exists() else None)
    history: History = last.notes["history"] if last else []
    if len(history) == settings.epochs:
        return history

    torch.manual_seed(settings.seed)
    model = build_model(run.untrained if last else settings, len(run.classes.outputs), run.factory)
    training = make_loader(
        run, fold.train, fold.labels, device, per_slice=model.per_slice, training=True
    )
    validation = make_loader(run, fold.validation, fold.labels, device)
    steps, batch = np.shape(epoch_batches(len(training.dataset), settings.batch, accelerator, [0]))
    if compile is None:
        compile = should_compile(model, steps * (settings.epochs - len(history)), device)
    step = Step(model, settings, training.dataset.labels, accelerator, batch=batch, compile=compile)
    show = progress and accelerator.is_main_process
    if last:
        step.restore(last)
        if show:
            say(f"Resuming {run.folder} after epoch {len(history)}.")

    plotted = -math.inf
    epochs = range(len(history), settings.epochs)
    passes = (epoch_pass(len(training.dataset), run, epoch, accelerator) for epoch in epochs)
    with (
        tracking(log, run, history) as track,
        closing(training.stream(passes)) as batches,
        progress_bar("train", steps * len(epochs), "steps", show=show) as bar,
    ):
        for epoch in epochs:
            started = time.perf_counter()
            loss = train_epoch(step, batches, steps, run, epoch, bar)
            predictions = validate(model, validation, run, accelerator)
            row = {"epoch": epoch + 1, "lr": settings.lr_at(epoch), "train_loss": loss}
            row |= {"val_loss": predictions.loss(), **predictions.scores()}
            history.append(row | {"seconds": round(time.perf_counter() - started, 2)})
            on_first_process(lambda: save_epoch(run, step, history))
            if accelerator.is_main_process and started - plotted > SECONDS_BETWEEN_PLOTS:
                write_atomically(run.folder / CURVES, [plot_curves(history)])
                plotted = started
            if show:
                say(
                    f"Epoch {epoch + 1}/{settings.epochs}: loss {loss:.4f}; validation loss "
                    f"{row['val_loss']:.4f}, scan F1 {row['scan_f1']:.3f}, "
                    f"AUC {row['scan_auc']:.3f}"
                )
            track(history[-1])
            if accelerator.is_main_process:
                on_epoch(dict(history[-1]))
    accelerator.free_memory()
    return history


def should_compile(model: Model, steps: int, device: torch.device) -> bool:
    worthwhile = steps >= STEPS_WORTH_COMPILING and model.fixed_shape and device.type == "cuda"
    return worthwhile and model.built_in and missing_for_compiling(device) is None


def make_loader(
    run: Run,
    scans: list[Scan],
    labels: Labels,
    device: torch.device,
    *,
    per_slice: bool = False,
    training: bool = False,
    reused: bool = True,
) -> Loader:
    settings = run.settings
    dataset = (SliceDataset if per_slice else ScanDataset)(
        scans,
        slices=settings.slices,
        sampler=settings.sampler,
        size=settings.size,
        labels=run.classes.indices(scans, labels),
        seed=settings.seed,
        training=training,
    )
    return Loader(dataset, device, reused=reused)


def epoch_batches(items: int, batch: int, accelerator: Accelerator, seed: list[int]) -> list:
    """This process's batches. The last is filled up from the first, so that all have one shape."""
    processes = accelerator.num_processes
    batch = min(batch, max(2, math.ceil(items / processes)))
    steps = math.ceil(items / (batch * processes))
    order = np.resize(np.random.default_rng(seed).permutation(items), (steps, processes, batch))
    return order[:, accelerator.process_index].tolist()


def epoch_seed(run: Run, epoch: int, accelerator: Accelerator) -> list[int]:
    """Every draw follows from the seed and the epoch, so a resumed run repeats an unbroken one."""
    return [run.settings.seed, epoch, accelerator.process_index + 1]


def epoch_pass(items: int, run: Run, epoch: int, accelerator: Accelerator) -> Pass:
    seed = epoch_seed(run, epoch, accelerator)
    return Pass(epoch_batches(items, run.settings.batch, accelerator, seed[:2]), seed, epoch)


def train_epoch(
    step: Step, batches: Iterator[Batch], steps: int, run: Run, epoch: int, bar: tqdm
) -> float:
    settings, accelerator = run.settings, step.accelerator
    seed = np.random.SeedSequence(epoch_seed(run, epoch, accelerator))
    torch.manual_seed(int(seed.generate_state(1)[0]))
    step.model.train()
    step.set_lr(settings.lr_at(epoch))
    total = torch.zeros((), device=accelerator.device)
    for done, batch in enumerate(islice(batches, steps), 1):
        total += step(batch)
        bar.update()
        if done % STEPS_BETWEEN_CHECKS == 0 or done == steps or total.is_cpu:
            loss = accelerator.reduce(total, "mean").item() / done
            if not math.isfinite(loss):
                raise Diverged(f"the loss is not finite in epoch {epoch + 1}")
    return loss


class Diverged(CtprepError):
    exit_status = 1

    def __str__(self) -> str:
        return f"{self.args[0]}; earlier checkpoints are kept. Lower --lr, or try --full-precision"


def validate(
    model: Model, loader: Loader, run: Run, accelerator: Accelerator
) -> LabelledPredictions:
    """Each scan is scored by one process, with the batch statistics that get saved."""
    if accelerator.num_processes > 1:
        broadcast(list(model.buffers()))
    scans = loader.dataset.scans
    mine = range(accelerator.process_index, len(scans), accelerator.num_processes)
    rows = dict(
        gather_object(list(zip(mine, score_scans(model.eval(), loader, mine), strict=True)))
    )
    predictions = LabelledPredictions(
        scans, run.classes, loader.dataset.labels, [rows[i] for i in sorted(rows)], model.per_slice
    )
    if not np.isfinite(predictions.probabilities).all():
        raise Diverged("the model's outputs are not finite")
    return predictions


def best_epoch(history: History, score: str) -> dict[str, Any]:
    """By the slices where the model scores them, as they are more; then by the lower loss."""
    return max(history, key=lambda r: (r.get(f"slice_{score}", r[f"scan_{score}"]), -r["val_loss"]))


def save_epoch(run: Run, step: Step, history: History) -> None:
    last = step.checkpoint(history=history)
    for name, score in ((BEST_AUC, "auc"), (BEST_F1, "f1")):
        if best_epoch(history, score) is history[-1]:
            best = Checkpoint(last.weights, {}, {"epoch": len(history)})
            save_checkpoint(checkpoint_path(run.folder, name), best)
    write_text(run.folder / HISTORY, to_csv([history[0], *(row.values() for row in history)]))
    save_checkpoint(checkpoint_path(run.folder, LAST), last)  # the epoch's commit point


def predict_with_best(
    run: Run, fold: Fold, accelerator: Accelerator
) -> tuple[LabelledPredictions, int]:
    """The best checkpoint's predictions, as `predict` gives them, and its epoch."""
    best = on_first_process(lambda: load_checkpoint(checkpoint_path(run.folder, BEST_AUC)))
    model = run.model_with(best.weights, accelerator.device)
    with exact_float32():
        loader = make_loader(run, fold.validation, fold.labels, accelerator.device, reused=False)
        return validate(model, loader, run, accelerator), best.notes["epoch"]
