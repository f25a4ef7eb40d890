"""A run knows its scans and their labels in any store."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, crop, invoke, run as run_ctprep, table, write_stack
from people import dicom, stack
from PIL import Image

import ctprep
from ctprep import CtprepError
from ctprep.phantom import Phantom
from train import evaluate as evaluate_command, fit
from train.evaluate import evaluate
from train.runs.record import Run

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"
SPLITS = ["train"] * 4 + ["val"] * 2 + ["test"] * 2


def phantom(seed):
    return Phantom(seed, positive=seed % 2 == 0, slices=12, size=128).volume()


def write_copy(folder, seed):
    write_stack(folder, phantom(seed), "{}.jpg", quality=70)


def label(column="covid", values=(0, 1) * 4):
    rows = [f"s{n},{SPLITS[n]},{value}\n" for n, value in enumerate(values)]
    Path("labels.csv").write_text(f"scan,split,{column}\n" + "".join(rows))
    crop(k=1, labels="labels.csv")


@pytest.fixture
def run():
    for seed in range(8):
        write_stack(f"data/s{seed}", phantom(seed))
    label("label")
    return fit("e2d", out="run", device="cpu", **TINY)


def external_store(copied=None):
    for seed, name in ((20, "covid"), (21, "non-covid")):
        write_stack(f"other/{name}/new", phantom(seed))
    if copied is not None:
        write_copy("other/covid/copy", copied)
    crop("other", "other.zarr", k=1)
    return "other.zarr"


def as_format_1(run):
    for name in ("sketches.npz", "labels.json"):
        (run.folder / name).unlink()


@pytest.mark.parametrize("old", [False, True])
def test_copies_are_known_after_their_originals_were_excluded(run, old):
    if old:
        as_format_1(run)
    write_copy("data/test/covid/copy", 1)
    label("label")
    run_ctprep("check", "--write-exclude", "exclude.csv", status=1)
    crop(k=1, labels="labels.csv", exclude="exclude.csv")
    assert "s1" not in ctprep.open()
    with pytest.raises(CtprepError, match="seen in training: test/covid/copy"):
        evaluate(run)


def test_copies_are_known_in_another_store_when_the_first_is_gone(run):
    shutil.rmtree("data.zarr")
    store = external_store(copied=2)
    with pytest.raises(CtprepError, match="seen in training: covid/copy"):
        evaluate(run, store, "all")
    told = invoke(evaluate_command.main, "run", "--store", store, "--split", "all", "--skip-seen")
    assert "2 scans of 2 patients" in told.stdout and "played no part" in told.stdout
    write_copy("other/covid/copy", 4)
    crop("other", store, k=1)
    assert evaluate(run, store, "all")["chose_checkpoint"]


def test_an_old_run_uses_its_store_and_otherwise_says_that_it_could_not_check(run):
    as_format_1(run)
    store = external_store(copied=2)
    with pytest.raises(CtprepError, match="seen in training: covid/copy"):
        evaluate(run, store, "all")
    shutil.rmtree("data.zarr")
    told = invoke(evaluate_command.main, "run", "--store", store, "--split", "all")
    assert "played no part" not in told.stdout and "could not be checked" in told.stdout
    assert "no sketch of 6 scans" in told.stderr


def test_a_fold_alone_knows_its_scans(run):
    folds = fit("e2d", out="folds", device="cpu", folds=2, **TINY)
    shutil.rmtree("data.zarr")
    fold = Run.open(folds.folds()[0].folder)
    trained = next(row["scan"] for row in fold.split_rows if row["role"] == "train")
    with pytest.raises(CtprepError, match="seen in training"):
        evaluate(fold, external_store(copied=int(trained[1:])), "all")


def test_changed_labels_are_counted_and_other_classes_refused(run):
    assert evaluate(run)["warnings"] == []
    label("label", (1, 1, 0, 1, 0, 1, 1, 0))
    (warning,) = evaluate(run)["warnings"]
    assert warning == "3 labels changed after run was trained: s0, s6, s7."
    label("label", ("mild", "severe", "negative", "positive") + ("negative", "positive") * 2)
    with pytest.raises(CtprepError, match="relabelled after training"):
        evaluate(run)


def test_another_label_column_is_refused_only_on_known_scans(run):
    label("diagnosis")
    with pytest.raises(CtprepError, match=r"column 'label'.*column 'diagnosis'.*--same-outcome"):
        evaluate(run)
    assert evaluate(run, same_outcome=True)["scans"] == 2
    write_stack("other/a", phantom(20)), write_stack("other/b", phantom(21))
    crop("other", "other.zarr", k=1, labels=table("l.csv", "scan,class", "a,1", "b,0"))
    (note,) = evaluate(run, "other.zarr", "all")["warnings"]
    assert "column 'class'" in note


@pytest.mark.parametrize(
    ("trained", "tested"),
    [
        ("dated", "undated"),
        ("undated", "dated"),
        ("dated", "MRN"),
        ("patient", "MRN"),
        ("MRN", "MRN"),
    ],
)
def test_a_patient_is_known_in_another_store_under_any_key(trained, tested):
    def store(name, kind, ids, first):
        for n, patient in enumerate(ids):
            if kind.endswith("dated"):
                born = "19570314" if kind == "dated" else ""
                dicom(f"{name}/s{n}", first + n, patient, PatientBirthDate=born)
            else:
                stack(f"{name}/s{n}", first + n)
        column = "ward" if kind.endswith("dated") else kind
        rows = (f"s{n},{n % 2},{patient}" for n, patient in enumerate(ids))
        crop(name, f"{name}.zarr", labels=table("l.csv", f"scan,label,{column}", *rows))
        return f"{name}.zarr"

    first = store("jan", trained, ["H1", "H2", "H3", "H4"], 1)
    run = fit("e2d", first, device="cpu", keep_flagged=True, **TINY)
    patient = next(int(row["scan"][1:]) + 1 for row in run.split_rows if row["role"] == "train")
    second = store("feb", tested, ["H8", "H9", f"H{patient}"], 10)
    with pytest.raises(CtprepError, match=r"1 scan of these 3 .* training: s2\."):
        evaluate(run, second, "all")


def test_damaged_sketches_are_an_error(run):
    data = bytearray(Path("run/sketches.npz").read_bytes())
    data[len(data) // 2] ^= 255
    Path("run/sketches.npz").write_bytes(data)
    with pytest.raises(CtprepError, match=r"sketches\.npz is damaged"):
        evaluate(run)


def test_a_run_of_format_1_resumes_and_becomes_format_2():
    shutil.copytree(FORMAT_1, ".", dirs_exist_ok=True)
    before = json.loads(Path("run/metrics.json").read_text("utf-8"))
    Path("run/metrics.json").unlink()
    run = fit("e2d", out="run", device="cpu", optimizer="sgd", **TINY)
    assert run.metrics["confusion"] == before["confusion"]
    assert (
        Path("run/last.safetensors").read_bytes()
        == (FORMAT_1 / "run/last.safetensors").read_bytes()
    )
    assert json.loads(Path("run/settings.json").read_text("utf-8"))["format"] == 2
    assert Path("run/sketches.npz").exists()


def test_sketches_know_changed_copies_of_real_scans_and_no_other_scan(real, shared):
    names = sorted(path.name for path in (shared / "jpeg-scans").iterdir() if path.is_dir())
    volume = real(names[0])[:, ::2, ::2]
    write_stack("data/original", volume, "{}.bmp")
    write_stack("other/thinned", volume[::-3], "{}.jpg", quality=60)
    write_stack("other/trimmed", volume[len(volume) // 2 :], "{}.jpg")
    smaller = [np.asarray(Image.fromarray(image).resize((192, 192))) for image in volume]
    write_stack("other/smaller", smaller, "{}.jpg")
    write_stack("other/turned", np.rot90(volume, 1, (1, 2))[:, ::-1], "{}.jpg")
    write_stack("other/stranger", real(names[1])[:, ::2, ::2], "{}.jpg")
    crop()
    crop("other", "other.zarr")
    sketches = ctprep.Sketches.from_bytes(ctprep.Sketches.of(ctprep.open()).to_bytes(), "")
    scans = list(ctprep.open("other.zarr"))
    copies = [s.id for s, found in zip(scans, sketches.originals(scans), strict=True) if found]
    assert copies == ["smaller", "thinned", "trimmed", "turned"]
