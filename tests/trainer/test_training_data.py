"""Datasets, batches and augmentation."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from dicom_files import save, series
from helpers import only_scan, wait_until
from torch.utils.data import DataLoader

import ctprep
from train import ScanDataset, SliceDataset
from train.data.augment import HOLES, augment, draw_augmentations
from train.data.loader import Loader, Pass
from train.engine.loop import epoch_batches


def test_items_are_the_stored_slices_with_their_class(phantom_store):
    store = ctprep.open(phantom_store)
    scans, slices = ScanDataset(store, slices=4), SliceDataset(store, slices=4)
    assert (len(scans), len(slices), scans.classes) == (64, 256, ["negative", "positive"])
    for position, (scan, (pixels, label)) in enumerate(zip(store, scans, strict=True)):
        np.testing.assert_array_equal(pixels, scan.read(scans.drawn(position)))
        assert label == {"positive": 1, "negative": 0, None: -1}[scan.label]
        assert torch.equal(slices[4 * position + 3][0], pixels[3:])
    assert len(SliceDataset(store, slices=None)) == sum(map(len, store))


def test_training_draws_anew_and_evaluation_does_not(phantom_store):
    scans = list(ctprep.open(phantom_store))

    def draws(scans, epoch, **options):
        dataset = ScanDataset(scans, slices=3, **options)
        dataset.set_epoch(epoch)
        return {scan.id: dataset.drawn(i).tolist() for i, scan in enumerate(scans)}

    assert draws(scans, 0) == draws(scans, 0) != draws(scans, 1)
    assert draws(scans, 0, training=False) == draws(scans[::-1], 5, training=False)
    assert draws(scans, 0, training=False) != draws(scans, 0, training=False, seed=1)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_the_dataset_is_safe_in_workers(phantom_store, method):
    dataset = SliceDataset(phantom_store, slices=2, size=48)
    dataset[0]  # read before the workers start, which is what makes other readers hang
    loader = DataLoader(
        dataset,
        16,
        num_workers=2,
        multiprocessing_context=method,
        persistent_workers=True,
        timeout=120,
    )
    for epoch in range(2):
        dataset.set_epoch(epoch)
        read = torch.cat([pixels for pixels, _ in loader])
        assert torch.equal(read, torch.stack([pixels for pixels, _ in dataset]))


def test_the_loader_gives_the_datasets_items(phantom_store):
    dataset = ScanDataset(phantom_store, slices=None, size=40)
    groups = [[20, 9], [33], [63, 20, 1]]
    for group, batch in zip(
        groups, Loader(dataset, torch.device("cpu")).batches(groups), strict=True
    ):
        pixels, labels = zip(*(dataset[item] for item in group), strict=True)
        assert torch.equal(batch.slices, torch.cat(pixels))
        assert (batch.labels.tolist(), batch.lengths) == (list(labels), [len(p) for p in pixels])


@pytest.fixture
def reads(monkeypatch):
    """The id of each scan whose slices were read from the store."""
    ids, iter_slices = [], ctprep.Scan.iter_slices
    monkeypatch.setattr(
        ctprep.Scan,
        "iter_slices",
        lambda scan, some: ids.append(scan.id) or iter_slices(scan, some),
    )
    return ids


def test_the_next_epoch_is_read_while_the_last_batch_trains(phantom_store, reads):
    dataset = ScanDataset(phantom_store, slices=3, sampler="random")
    passes = [Pass([[0], [1]], epoch=0), Pass([[2], [0]], epoch=1)]
    stream = Loader(dataset, torch.device("cpu")).stream(passes)
    first, _ = next(stream), next(stream)
    wait_until(lambda: dataset.scans[2].id in reads, 30)
    _, again = stream
    dataset.set_epoch(1)
    assert torch.equal(again.slices, dataset[0][0]) and not torch.equal(again.slices, first.slices)


@pytest.mark.parametrize(("on_device", "on_host"), [(8, 0), (3, 0), (3, 2), (0, 0)])
def test_slices_that_fit_are_read_once(phantom_store, reads, monkeypatch, on_device, on_host):
    dataset, scan_bytes = ScanDataset(phantom_store, slices=4, sampler="uniform"), 4 * 64 * 64
    monkeypatch.setattr("train.data.loader.BYTES_WITHOUT_GPU", on_device * scan_bytes)
    loader, expected = Loader(dataset, torch.device("cpu")), [dataset[n][0] for n in range(8)]
    loader._on_host.room = on_host * scan_bytes
    for epoch in range(4):
        reads.clear()
        groups = np.random.default_rng(epoch).permutation(8).reshape(4, 2).tolist()
        for group, batch in zip(groups, loader.batches(groups), strict=True):
            assert torch.equal(batch.slices, torch.cat([expected[n] for n in group]))
            assert batch.lengths == [4, 4]
            batch.slices.zero_()  # what is kept must be a copy
    assert len(reads) == 8 - on_device - on_host


@pytest.mark.parametrize(("items", "batch", "processes"), [(50, 8, 1), (50, 8, 3), (3, 32, 2)])
def test_an_epoch_covers_every_item_in_equal_batches(items, batch, processes):
    ranks = [SimpleNamespace(num_processes=processes, process_index=i) for i in range(processes)]
    order = np.array([epoch_batches(items, batch, rank, [0]) for rank in ranks])
    assert set(order.flat) == set(range(items)) and order.size < items + batch * processes


def test_augmentation_applies_what_was_drawn():
    images = torch.randint(200, (1, 2, 96, 96), dtype=torch.uint8)

    def applied(*drawn):
        return augment(images, torch.tensor([[*drawn, *[-1.0] * (8 + 2 * HOLES - len(drawn))]]))

    close = {"atol": 0.01, "rtol": 0}
    torch.testing.assert_close(applied(-1, 0, 0, 0, 1, 0, 1, 0), images.flip(3).float(), **close)
    torch.testing.assert_close(
        applied(0, -1, 0, 1, 0, 0, 1, 0), images.rot90(1, (2, 3)).float(), **close
    )
    torch.testing.assert_close(
        applied(1, 0, 0, 0, 1, 0, 2, 9), (2.0 * images + 9).clamp(max=255), **close
    )
    holed = applied(1, 0, 0, 0, 1, 0, 1, 1, *[0.5] * HOLES, 0.25)
    assert (holed == 0).sum() == 8 and not holed[..., 48:50, 24:26].any()


def test_augmentations_are_drawn_as_the_recipe_says():
    drawn = draw_augmentations(20_000, np.random.default_rng(0))
    matrices = drawn[:, :6].reshape(-1, 2, 3)
    determinants = np.linalg.det(matrices[:, :, :2])
    zooms = np.abs(determinants) ** -0.5
    angles = np.degrees(np.arctan2(-drawn[:, 3], drawn[:, 4]))
    shifts = np.linalg.solve(matrices[:, :, :2], matrices[:, :, 2:]) / 2
    chances = [determinants < 0, angles != 0, drawn[:, 6] != 1, drawn[:, 8] >= 0]
    assert np.mean(chances, axis=1) == pytest.approx([0.5, 0.5, 0.5, 0.2], abs=0.02)
    limits = [zooms.min(), zooms.max(), angles.max(), np.abs(shifts).max(), drawn[:, 6].max()]
    assert limits == pytest.approx([0.8, 1.2, 30, 0.2, 1.2], rel=0.01)


@pytest.mark.parametrize("sampler", ["kds", "random", "uniform"])
def test_slices_of_padding_are_never_drawn(sampler):
    save("data/scan", series())
    scan = only_scan(size=None, hu=True, shape=(60, 64, 64))
    pixels, _ = ScanDataset([scan], slices=4, sampler=sampler)[0]
    assert (scan.read().max(axis=(1, 2)) == -1024).sum() >= 50
    assert (pixels.flatten(1).max(dim=1).values > 0).all()
