"""Small scans of people who can be told apart by their pixels."""

from functools import cache

import numpy as np
from dicom_files import save, series
from helpers import write_stack

import ctprep


@cache
def pixels(person):
    return np.random.default_rng(person).integers(256, size=(3, 32, 32), dtype=np.uint8)


def stack(folder, person):
    return write_stack(folder, pixels(person), "{}.png")


def dicom(folder, person, patient_id, number=1, study=None, **tags):
    hu = np.where(pixels(person) > 127, 40, -1000).astype(np.int16)
    return save(folder, series(hu, number, study or person, PatientID=patient_id, **tags))


def groups(store="data.zarr"):
    """The ids that share a patient with another."""
    names = ctprep.patient_groups(ctprep.open(store))
    found = {tuple(i for i in names if names[i] == name) for name in names.values()}
    return sorted(list(group) for group in found if len(group) > 1)


def field(name, store="data.zarr"):
    return {scan.id: scan.value(name) for scan in ctprep.open(store)}
