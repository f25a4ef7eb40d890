import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from helpers import TINY, contents, crop, flags, invoke, read_csv, start, table, wait_until
from PIL import Image
from safetensors.torch import load_file

import ctprep
from ctprep import CtprepError
from ctprep.support.locks import locked
from train import e2d, fit
from train.__main__ import main as ctprep_train
from train.engine.loop import best_epoch, should_compile
from train.evaluate import evaluate
from train.predict import predict

CPU = TINY | {"device": "cpu"}
LEARN = {
    "e2d": {"slices": 8, "epochs": 5, "lr": 2e-3},
    "ctnet": {"slices": 8, "epochs": 24, "batch": 8},
    "baseline": {"slices": None, "epochs": 10, "lr": 2e-3},
}


def train_e2d(store, *more, status=0):
    return invoke(e2d.main, "--store", store, *flags(CPU), *more, status=status)


@pytest.fixture(scope="module")
def shuffled_store(phantom_store, built_once):
    """Half of each class has the other label, in each split."""

    def build(root):
        for scan in ctprep.open(phantom_store):
            if scan.label:
                link = Path(root, "data", scan.split, scan.label + "_" + Path(scan.id).name)
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(Path(scan.entry.source, scan.id))
        paths = sorted(path.relative_to(root / "data") for path in root.glob("data/*/*"))
        rows = [f"{path},{i % 2}" for i, path in enumerate(paths)]
        labels = table(root / "labels.csv", "scan,label", *rows)
        crop(root / "data", root / "data.zarr", size=64, k=1, labels=labels)

    return built_once("shuffled", build) / "data.zarr"


@pytest.mark.parametrize("name", LEARN)
def test_models_learn_the_phantom_and_nothing_from_shuffled_labels(
    phantom_store, shuffled_store, name
):
    options = CPU | {"size": 48, "augment": False} | LEARN[name]
    assert fit(name, phantom_store, "true", **options).metrics["scan_f1"] >= 0.9
    assert fit(name, shuffled_store, "shuffled", **options).metrics["scan_f1"] < 0.8


@pytest.mark.plots
def test_a_run_folder_holds_everything(phantom_store):
    result = train_e2d(phantom_store, "--epochs", 3)
    assert "Scan macro F1" in result.stdout and "chose the checkpoint" in result.stdout
    assert set(contents("runs/e2d")) == {
        *("settings.json", "split.json", "metrics.json", "history.csv", "predictions.csv"),
        *("curves.png", "roc.png", "confusion.png", "sketches.npz", "labels.json"),
        *("best-auc.safetensors", "best-f1.safetensors", "last.safetensors"),
    }
    assert all(np.std(Image.open(path)) > 20 for path in Path("runs/e2d").glob("*.png"))
    settings, metrics, split = (
        json.loads(Path(f"runs/e2d/{name}.json").read_text("utf-8"))
        for name in ("settings", "metrics", "split")
    )
    assert (settings["preprocessing"]["size"], settings["positive"]) == (64, "positive")
    assert all(0 <= metrics[f"{a}_{b}"] <= 1 for a in ("scan", "slice") for b in ("f1", "auc"))
    history = read_csv("runs/e2d/history.csv")
    assert len(history) == 3
    assert metrics["slice_auc"] == pytest.approx(max(float(row["slice_auc"]) for row in history))
    assert {(row["scan"].split("/")[0], row["role"]) for row in split} == {
        ("train", "train"),
        ("val", "validation"),
    }


def test_e2d_on_all_slices_credits_each_scan_with_its_own(phantom_store):
    run = fit("e2d", phantom_store, **CPU | {"slices": None})
    validated = [float(row["probability"]) for row in read_csv(run.folder / "predictions.csv")]
    alone = [row["probability"] for row in predict(run, store=phantom_store, split="val").rows]
    assert validated == pytest.approx(alone, abs=1e-5)


def test_ties_between_epochs_go_to_the_lower_loss():
    history = [
        {"scan_auc": auc, "val_loss": loss} for auc, loss in [(1, 0.5), (1, 0.2), (0.9, 0.1)]
    ]
    assert best_epoch(history, "auc") is history[1]


def test_an_earlier_run_is_never_overwritten_unasked(phantom_store):
    train_e2d(phantom_store)
    first = contents("runs/e2d")
    train_e2d(phantom_store)
    assert Path("runs/e2d-2/metrics.json").exists()
    assert "finished already" in train_e2d(phantom_store, "--out", "runs/e2d").stderr
    assert (
        "seed is 0, not 1"
        in train_e2d(phantom_store, "--out", "runs/e2d", "--seed", 1, status=2).stderr
    )
    assert "not a run" in train_e2d(phantom_store, "--out", "runs", "--overwrite", status=2).stderr
    assert contents("runs/e2d") == first

    Path("runs/e2d/notes.txt").write_text("mine")
    train_e2d(phantom_store, "--out", "runs/e2d", "--seed", 1, "--overwrite")
    replaced = contents("runs/e2d")
    assert (
        replaced["notes.txt"] == b"mine"
        and replaced["last.safetensors"] != first["last.safetensors"]
    )


def assert_same_weights(first, second):
    for name in ("last", "best-auc", "best-f1"):
        a, b = (load_file(f"{folder}/{name}.safetensors") for folder in (first, second))
        assert a.keys() == b.keys() and all(torch.equal(a[key], b[key]) for key in a)


def test_a_killed_run_ends_with_the_weights_of_an_unbroken_one(phantom_store):
    command = [
        sys.executable,
        "-m",
        "train.e2d",
        "--store",
        phantom_store,
        *flags(CPU | {"epochs": 6}),
    ]
    process = start(*command)
    wait_until(Path("runs/e2d/last.safetensors").exists)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert "Resuming runs/e2d" in train_e2d(phantom_store, "--epochs", 6).stderr
    train_e2d(phantom_store, "--epochs", 6, "--out", "unbroken")
    assert_same_weights("runs/e2d", "unbroken")


@pytest.mark.parametrize("name", ["ctnet", "baseline"])
def test_folds_resume_where_they_stopped(phantom_store, monkeypatch, name):
    from train.engine import loop

    options, save = CPU | {"epochs": 2, "folds": 2}, loop.save_epoch

    def stop_in_the_second_fold(run, step, history):
        save(run, step, history)
        if run.folder.name == "fold-1":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "save_epoch", stop_in_the_second_fold)
        fit(name, phantom_store, "broken", **options)
    with pytest.raises(CtprepError, match="unfinished"):
        predict("broken", store=phantom_store)
    finished = Path("broken/fold-0/last.safetensors").stat().st_mtime_ns
    resumed = fit(name, phantom_store, "broken", **options)
    assert Path("broken/fold-0/last.safetensors").stat().st_mtime_ns == finished
    assert resumed.metrics == fit(name, phantom_store, "unbroken", **options).metrics
    assert_same_weights("broken/fold-1", "unbroken/fold-1")
    out_of_fold = [row["scan"] for row in read_csv("broken/predictions.csv")]
    assert sorted(out_of_fold) == sorted(
        s.id for s in ctprep.open(phantom_store) if s.split == "train"
    )


def test_a_loss_that_is_not_finite_stops_the_run(phantom_store):
    message = train_e2d(phantom_store, "--lr", 1e30, "--optimizer", "sgd", status=1).stderr
    assert "not finite" in message and "--lr" in message
    assert not list(Path("runs/e2d").glob("*.safetensors"))


# A process group that outlives Python aborts the process, but only now and then.
E2D_TELLING_OF_ITS_GROUP = """
import atexit, runpy, torch
atexit.register(lambda: print(f"In a group: {torch.distributed.is_initialized()}."))
runpy.run_module("train.e2d", run_name="__main__")
"""


def test_two_processes_validate_each_scan_once(phantom_store):
    Path("exclude.csv").write_text("scan,reason\nval/covid/ct_scan_0,to leave an odd number")
    crop(phantom_store.with_name("data"), exclude="exclude.csv")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    local = [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    Path("e2d.py").write_text(E2D_TELLING_OF_ITS_GROUP)
    result = subprocess.run(
        [*torchrun, *local, "e2d.py", *flags(CPU | {"epochs": 2})],
        env=os.environ | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}),
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("In a group: False.") == 2
    assert result.stdout.count("Scan macro F1") == 1 and os.listdir("runs") == ["e2d"]
    rows, alone = (
        read_csv("runs/e2d/predictions.csv"),
        predict("runs/e2d", store="data.zarr", split="val").rows,
    )
    assert [row["scan"] for row in rows] == [row["scan"] for row in alone] and len(rows) == 15
    np.testing.assert_allclose(
        *([float(r["probability"]) for r in t] for t in (rows, alone)), atol=1e-5
    )
    during = max(float(row["slice_auc"]) for row in read_csv("runs/e2d/history.csv"))
    assert during == pytest.approx(evaluate("runs/e2d", split="val")["slice_auc"], abs=0.005)


def test_ctprep_train_works_beside_a_users_train_py():
    Path("train.py").write_text("raise SystemExit('shadowed')")
    script = Path(sys.executable).with_name("ctprep-train")
    assert (
        "ablate" in subprocess.run([script, "--help"], capture_output=True, encoding="utf-8").stdout
    )
    for name in ctprep_train.list_commands(None):
        assert "--overwrite" in invoke(ctprep_train, name, "--help").stdout


@pytest.mark.parametrize("name", ctprep_train.list_commands(None))
def test_a_command_without_torch_gives_the_install_hint(name):
    code = (
        "import runpy, sys; sys.modules['torch'] = None; "
        f"runpy.run_module('train.{name}', run_name='__main__')"
    )
    arguments = {"ablate": ["scans"], "custom": ["--model", "a:b"]}.get(name, [])
    result = subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, encoding="utf-8"
    )
    assert result.returncode == 2 and "pip install '.[train]'" in result.stderr
    assert "Traceback" not in result.stderr


def test_fit_works_after_another_precision_was_used_in_the_process(phantom_store):
    AcceleratorState._reset_state(reset_partial_state=True)
    Accelerator(cpu=True, mixed_precision="bf16")
    assert fit("e2d", phantom_store, **CPU).finished


@pytest.mark.parametrize("triton", [None, "found"])
def test_a_long_run_is_compiled_only_where_triton_is(monkeypatch, triton):
    monkeypatch.setattr("train.engine.hardware.find_spec", lambda name: triton)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setenv("CC", "cc")
    model = SimpleNamespace(fixed_shape=True, built_in=True)
    assert should_compile(model, 10**6, torch.device("cuda")) == bool(triton)


def test_compiling_without_a_compiler_is_explained(phantom_store, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CXX", raising=False)
    assert "--no-compile" in train_e2d(phantom_store, "--compile", status=2).stderr


def test_training_works_on_a_file_system_without_flock(phantom_store, monkeypatch):
    def no_locks(*args):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", no_locks)
    with locked("run/run.lock", CtprepError()), pytest.raises(CtprepError, match=r"run\.lock"):
        fit("e2d", phantom_store, "run", **CPU)
    assert fit("e2d", phantom_store, "run", **CPU).finished


def test_a_run_loads_after_its_backbones_folder_has_gone(phantom_store):
    options = {"channels": [16, 16, 16, 16]}
    model = timm.create_model("test_resnet", **options)
    timm.models.save_for_hf(model, "backbone", model_args=options, safe_serialization=True)
    chosen = {"backbone": "local-dir:backbone", "weights": "hub"}
    fit("e2d", phantom_store, "run", **CPU | chosen)
    before = predict("run", store=phantom_store, split="val").rows
    shutil.rmtree("backbone")
    assert predict("run", store=phantom_store, split="val").rows == before
    Path("run/metrics.json").unlink()
    assert fit("e2d", phantom_store, "run", **CPU | chosen).finished


def test_a_run_loads_without_the_hub_that_named_its_backbone(phantom_store, monkeypatch):
    timm.models.save_for_hf(timm.create_model("test_resnet"), "hub", safe_serialization=True)
    monkeypatch.setattr("timm.models._hub.download_from_hf", lambda _, name, **more: f"hub/{name}")
    fit("e2d", phantom_store, "run", **CPU | {"backbone": "hf-hub:someone/model"})
    shutil.rmtree("hub")
    assert len(predict("run", store=phantom_store, split="val").rows) == 16
