"""What only a CUDA device runs. `make gpu` calls these."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from findings import FINDINGS
from helpers import TINY, flags, read_csv, start, wait_until

import ctprep
from train import ScanDataset, SliceDataset
from train.data.loader import Loader
from train.models.build import build_model
from train.models.settings import recipe

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
CUDA, CPU = torch.device("cuda"), torch.device("cpu")
LEARN = TINY | {"backbone": "resnet10t", "size": 64, "slices": 8, "device": "cuda"}


def python(*args):
    result = subprocess.run(
        [sys.executable, *map(str, args)], capture_output=True, encoding="utf-8"
    )
    assert result.returncode == 0, result.stderr
    return result.stderr


def test_batches_arrive_as_on_the_cpu(phantom_store):
    dataset = ScanDataset(phantom_store, sampler="uniform", slices=4, size=48)
    groups = [[3, 1], [0, 2], [1, 3]] * 10  # repeats come from the cache
    on_gpu, on_cpu = (list(Loader(dataset, d).batches(groups, [1])) for d in (CUDA, CPU))
    for first, second in zip(on_gpu, on_cpu, strict=True):
        assert first.slices.is_cuda and first.slices.dtype == torch.uint8
        assert all(torch.equal(a.cpu(), b) for a, b in zip(first[:3], second[:3], strict=True))


@pytest.mark.parametrize("name", ["e2d", "ctnet", "baseline"])
def test_a_step_never_waits_for_the_device(phantom_store, name):
    # In a process of its own, since accelerate keeps one device for a whole process.
    python(__file__, phantom_store, name)


def step_without_syncing(store, name):
    from train.engine.step import Step, make_accelerator

    settings = replace(recipe(name), **TINY)
    model = build_model(settings, 2)
    scans = [scan for scan in ctprep.open(store) if scan.label]
    dataset = (SliceDataset if model.per_slice else ScanDataset)(scans, slices=2, size=32)
    accelerator = make_accelerator("cuda")
    step = Step(model, settings, dataset.labels, accelerator, batch=4, compile=False)
    batches = Loader(dataset, accelerator.device).batches([range(i, i + 4) for i in range(8)])
    for _ in range(3):
        step(next(batches))
    torch.cuda.set_sync_debug_mode("error")
    losses = [step(batch) for batch in batches]
    torch.cuda.set_sync_debug_mode("default")
    assert len({loss.item() for loss in losses}) == 5


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("e2d", ["--epochs", 20, "--lr", 1e-3]),
        ("e2d", ["--epochs", 20, "--lr", 1e-3, "--compile"]),
        ("e2d", ["--epochs", 20, "--lr", 1e-3, "--full-precision"]),
        ("ctnet", ["--epochs", 80, "--batch", 8]),
        ("baseline", ["--epochs", 30, "--lr", 5e-4]),
    ],
)
def test_models_learn_and_predict_as_on_the_cpu(phantom_store, name, options):
    python("-m", f"train.{name}", "--store", phantom_store, "--out", "run", *flags(LEARN), *options)
    assert json.loads(Path("run/metrics.json").read_text("utf-8"))["scan_f1"] >= 0.9
    validated = {row["scan"]: float(row["probability"]) for row in read_csv("run/predictions.csv")}
    from train.predict import predict

    for device in ("cuda", "cpu"):
        rows = predict("run", store=phantom_store, device=device).rows
        predicted = {row["scan"]: row["probability"] for row in rows}
        np.testing.assert_allclose(
            [predicted[s] for s in validated], [*validated.values()], atol=1e-4
        )


def test_targets_and_windows_are_learned(findings_store):
    options = ["--target", "*", "--hu-window", "lung", "--hu-window", "bone", "--keep-flagged"]
    options += [*flags(LEARN), "--epochs", 20, "--lr", 1e-3, "--no-augment"]
    python("-m", "train.e2d", "--store", findings_store, "--out", "run", *options)
    targets = json.loads(Path("run/metrics.json").read_text("utf-8"))["targets"]
    assert min(targets[name]["scan_auc"] for name in FINDINGS) >= 0.9


def test_a_killed_run_resumes(phantom_store):
    command = ["-m", "train.e2d", "--store", phantom_store, "--out", "run", "--epochs", 30]
    command += flags({name: value for name, value in LEARN.items() if name != "epochs"})
    process = start(sys.executable, *command)
    wait_until(Path("run/last.safetensors").exists, 300)
    process.kill()
    process.communicate()
    assert "Resuming" in python(*command)
    losses = [float(row["train_loss"]) for row in read_csv("run/history.csv")]
    assert len(losses) == 30 and losses[-1] < losses[0]


if __name__ == "__main__":
    step_without_syncing(*sys.argv[1:])
