"""Training on true volumes: Hounsfield units, and slices that are not square."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from findings import QUICK, chest, save_nifti
from helpers import TINY, cropped, read_csv

from ctprep import CtprepError
from train import ScanDataset, fit
from train.evaluate import evaluate
from train.explain import explain
from train.models.build import build_model
from train.models.settings import recipe
from train.predict import predict
from train.runs.explanation import on_source


def test_a_finding_above_350_hu_needs_the_bone_window(findings_store):
    options = TINY | QUICK | {"target": "core", "positive": "dense", "epochs": 8, "lr": 3e-3}
    assert fit("e2d", findings_store, hu_window="bone", **options).metrics["scan_auc"] >= 0.9
    standard = fit("e2d", findings_store, **options)
    assert standard.settings.hu_window == ((-1150, 350),) and standard.metrics["scan_auc"] < 0.8


def test_each_window_is_a_channel_as_the_store_would_give_it(findings_store):
    windows = ["lung", "bone", (0, 80)]
    model = build_model(replace(recipe("ctnet"), **TINY | {"size": 64, "hu_window": windows}), 2)
    dataset = ScanDataset(findings_store, slices=2)
    expected = dataset.scans[5].read(dataset.drawn(5), hu_window=windows).reshape(1, 6, 64, 64)
    assert dataset[5][0].dtype == torch.int16
    np.testing.assert_allclose(model.arrange(dataset[5][0]), expected, atol=0.501)


def test_a_window_needs_an_hu_store(phantom_store):
    with pytest.raises(CtprepError, match="ctprep crop --hu"):
        fit("e2d", phantom_store, hu_window="bone", **TINY)


@pytest.mark.parametrize(("hu", "air"), [(True, -1024), (False, 21)])
def test_slices_are_padded_with_air_and_never_stretched(hu, air):
    save_nifti("data/wide.nii", chest(0)[:, 16:48])
    save_nifti("data/tall.nii", chest(1)[:, :, 16:48])
    tall, wide = cropped(size=None, hu=hu, spacing="native", method="ssfl", spatial=False, alpha=1)
    (first, _), (second, _) = ScanDataset([tall, wide], slices=None)
    padding = {"pad_width": ((0, 0), (16, 16), (0, 0)), "constant_values": air}
    np.testing.assert_array_equal(first.mT, np.pad(tall.read().mT, **padding))
    np.testing.assert_array_equal(second, np.pad(wide.read(), **padding))
    halved = ScanDataset([tall], slices=None, size=32)[0][0]
    np.testing.assert_allclose(halved, first.float().view(4, 32, 2, 32, 2).mean((2, 4)), atol=1)


@pytest.mark.parametrize(
    "grid",
    [
        {"hu": True},
        {"spacing": (15, 4, 4)},
        {"hu": True, "spacing": (20, 6, 6), "shape": (7, 40, 56)},
    ],
)
def test_raw_scans_predict_as_the_store_and_heat_maps_back(grid):
    for n in range(6):
        save_nifti(f"data/{('covid', 'non-covid')[n % 2]}/s{n}.nii", chest(n))
    store = cropped(size=None, k=1, **grid)
    windows = {"hu_window": ["lung", "bone"]} if grid.get("hu") else {}
    run = fit("e2d", **TINY | QUICK | windows | {"size": 64, "slices": None, "augment": True})
    stored, raw = (
        {row["scan"]: row["probability"] for row in predict(run.folder, **where).rows}
        for where in ({"store": "data.zarr"}, {"source": "data"})
    )
    assert raw == stored and np.ptp(list(stored.values())) > 1e-5
    for row in read_csv(run.folder / "predictions.csv"):
        assert float(row["probability"]) == pytest.approx(stored[row["scan"]], abs=1e-5)
    assert evaluate(run, split="val")["scans"] == run.metrics["scans"]

    (found,) = explain(run, "s2")
    scan, source = store[found.scan.id], found.sources[1]
    assert found.has_source and scan.shape[1] != scan.shape[2]
    # The crop, sent back as the heat is, must lie on the anatomy that it came from.
    back = on_source(found.crops[1], scan, found.slices[1], source.shape)
    seen = on_source(np.ones((64, 64), np.float32), scan, found.slices[1], source.shape) > 0
    matches = {
        shift: np.corrcoef(back[seen], np.roll(source, shift, (0, 1))[seen])[0, 1]
        for shift in [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0)]
    }
    assert max(matches, key=matches.get) == (0, 0) and matches[0, 0] > 0.8
    assert not found.heat_on_source(1)[~seen].any()


def test_a_run_cropped_to_a_mask_predicts_only_from_a_store():
    mask = np.zeros((4, 64, 64), np.uint8)
    mask[1:3, 20:40, 15:30] = 1
    for n in range(4):
        save_nifti(f"data/{('covid', 'non-covid')[n % 2]}/s{n}.nii", chest(n))
        save_nifti(f"tumour/s{n}.nii", mask)
    cropped(size=None, hu=True, masks="tumour", crop_to="tumour")
    run = fit("e2d", **TINY | QUICK).folder
    assert len(predict(run, store="data.zarr").rows) == 4 and explain(run, "s0")[0].has_source
    with pytest.raises(CtprepError, match=r"cannot predict from raw scans.*--crop-to tumour"):
        predict(run, source="data")
