import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr
from helpers import cropped, only_scan, run, write_stack
from ome_zarr_models.v05.image import Image

import ctprep
from ctprep.store.verify import verify

SCAN = "train/covid/ct_scan_0"


@pytest.mark.filterwarnings("error::zarr.errors.ZarrUserWarning")
def test_plain_zarr_reads_what_ctprep_reads(dataset):
    store = cropped()
    assert len(list(zarr.open_group("data.zarr", mode="r")["scans"].groups())) == 4
    for scan in store:
        image = zarr.open_group(scan.path, mode="r")
        Image.from_zarr(image)
        assert image["0"].chunks == (1, 32, 32) and image["0"].shards == (len(scan), 32, 32)
        np.testing.assert_array_equal(image["0"][:], scan.read())


def test_the_python_interface(dataset):
    store = cropped()
    scan = store[SCAN]
    assert len(store) == 4 and SCAN in store and ctprep.open(store) is store
    assert (scan.id, scan.label, scan.split, scan.patient) == (SCAN, "positive", "train", SCAN)
    assert scan.boxes.shape == (8, 4) and len(scan) == 4
    assert scan.kept_areas.tolist() == scan.areas[slice(*scan.window)].tolist()
    assert scan.entry.area_share == scan.kept_areas.sum() / scan.areas.sum()
    assert scan.files[2] == f"{SCAN}/2.png"
    everything = scan.read()
    assert everything.dtype == np.uint8 and everything.flags.writeable
    for indices in ([3, 0, 0, -1], [], slice(1, 3)):
        np.testing.assert_array_equal(scan.read(indices), everything[indices])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(scan)).read(), everything)
    with pytest.raises(IndexError):
        scan.read([4])
    with pytest.raises(KeyError, match="absent"):
        store["absent"]


def flip(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "missing": lambda shard, _: shard.unlink(),
    "emptied": lambda shard, _: shard.write_bytes(b""),
    "cut": lambda shard, _: shard.write_bytes(shard.read_bytes()[:-1]),
    "grown": lambda shard, _: shard.write_bytes(shard.read_bytes() + b"\0"),
    "pixel": lambda shard, _: flip(shard, 500),
    "index": lambda shard, _: flip(shard, -10),
    "swapped": lambda shard, other: shutil.copy(other, shard),
    "folder": lambda shard, _: shutil.rmtree(shard.parents[1]),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_raises_and_names_the_scan(volume, damage):
    write_stack("data/first", volume)
    write_stack("data/other", volume[:, ::-1])
    DAMAGE[damage](*(Path(scan.path, "0/c.0.0.0") for scan in cropped()))
    with pytest.raises(ctprep.DamagedScanError, match="scan first "):
        ctprep.open()["first"].read()
    report = run("verify", status=1).stdout
    assert "scan first " in report and "scan other" not in report


def test_verify_notices_a_flipped_bit_in_any_file(volume):
    write_stack("data/scan", volume)
    only_scan()
    assert "all intact" in run("verify").stdout
    rng = np.random.default_rng(0)
    paths = [*Path("data.zarr").glob("scans/*/**/*.*"), Path("data.zarr/index/zarr.json")]
    assert len(paths) >= 4
    for path in paths:
        for position in rng.integers(path.stat().st_size, size=25):
            flip(path, position)
            assert verify().problems, (path, position)
            flip(path, position)


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_text("{")])
def test_the_index_is_rebuilt_from_the_scans(dataset, harm):
    expected = [scan.entry for scan in cropped()]
    index = Path("data.zarr/index/zarr.json")
    before = index.read_bytes()
    harm(index)
    assert [scan.entry for scan in ctprep.open()] == expected
    cropped()
    assert index.read_bytes() == before


def test_a_newer_format_is_refused(dataset):
    cropped()
    root = json.loads(Path("data.zarr/zarr.json").read_text("utf-8"))
    root["attributes"]["ctprep"]["format"] = 99
    Path("data.zarr/zarr.json").write_text(json.dumps(root))
    for command in (["stats"], ["verify"], ["crop", "--overwrite"]):
        assert "format version 99" in run(*command, status=2).stderr


def test_a_missing_store_names_the_remedy():
    assert "ctprep crop" in run("stats", status=2).stderr


def test_ctprep_never_imports_torch_and_help_loads_nothing_heavy(dataset):
    script = """
import pkgutil, sys, importlib, ctprep.cli
assert not {"numpy", "cv2", "loky"} & set(sys.modules)
for module in pkgutil.walk_packages(ctprep.__path__, "ctprep."):
    importlib.import_module(module.name)
assert not {"torch", "train"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
