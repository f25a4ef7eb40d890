"""Patients dealt into parts, so that each part gets its share of every class and finding."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from ctprep import CtprepError, Scan
from ctprep.support.text import counted
from train.data.targets import Labels

MOST_TRIES = 20  # a deal can keep a rare finding out of a part that another would reach

Kind = tuple[int, str]  # a target, by position, and one of its classes
Patient = list[Kind]  # the kinds of all of one patient's scans


def deal_patients(
    scans: list[Scan], patients: dict[str, str], labels: Labels, shares: Sequence[float], seed: int
) -> dict[str, int]:
    """Each scan's part, by id."""
    by_patient = defaultdict(list)
    for scan in scans:
        by_patient[patients[scan.id]].append(scan.id)
    groups, rng = list(by_patient.values()), np.random.default_rng(seed)
    deal = _by_class if len(labels[scans[0].id]) == 1 else _rarest_first
    deals = []
    for _ in range(1 if deal is _by_class else MOST_TRIES):
        ordered = sorted((groups[i] for i in rng.permutation(len(groups))), key=len, reverse=True)
        kinds = [
            [(target, name) for scan in group for target, name in enumerate(labels[scan]) if name]
            for group in ordered
        ]
        parts = deal(kinds, shares)
        possible = sum(min(count, len(shares)) for count in _patients_with(kinds).values())
        reached = {(kind, part) for own, part in zip(kinds, parts, strict=True) for kind in own}
        dealt = {scan: part for group, part in zip(ordered, parts, strict=True) for scan in group}
        deals.append((len(reached), dealt))
        if len(reached) == possible:
            break
    return max(deals, key=lambda each: each[0])[1]


def _patients_with(patients: list[Patient]) -> Counter[Kind]:
    return Counter(kind for patient in patients for kind in dict.fromkeys(patient))


def _by_class(patients: list[Patient], shares: Sequence[float]) -> list[int]:
    """Give each patient to the part that is furthest below its share of their class."""
    for (_, name), count in _patients_with(patients).items():
        if count < len(shares):
            raise CtprepError(
                f"the class {name!r} has {counted(count, 'patient')}, and needs {len(shares)} "
                "so that no patient both trains and validates"
            )
    sizes = Counter(kind for patient in patients for kind in patient)
    held: list[Counter[Kind]] = [Counter() for _ in shares]
    parts = []
    for patient in patients:
        rarest = min(patient, key=sizes.__getitem__)
        fill = [(h[rarest] / s, h.total() / s) for h, s in zip(held, shares, strict=True)]
        parts.append(fill.index(min(fill)))
        held[parts[-1]].update(patient)
    return parts


def _rarest_first(patients: list[Patient], shares: Sequence[float]) -> list[int]:
    """Iterative stratification (Sechidis et al. 2011), which first saves a finding's last chance
    of reaching a part."""
    sizes = _patients_with(patients)
    left = sizes.copy()
    held: list[Counter[Kind]] = [Counter() for _ in shares]
    parts = [0] * len(patients)
    for index in sorted(range(len(patients)), key=lambda i: min(sizes[k] for k in patients[i])):
        kinds = list(dict.fromkeys(patients[index]))
        rarest = min(kinds, key=sizes.__getitem__)
        urgent = [k for k in kinds if left[k] <= sum(not h[k] for h in held)]
        costs = [
            (
                -share if sizes[rarest] == 1 else 0,  # a finding's only patient should train
                -sum(not h[kind] for kind in urgent),
                h[rarest] / share,
                h.total() / share,
            )
            for h, share in zip(held, shares, strict=True)
        ]
        parts[index] = costs.index(min(costs))
        held[parts[index]].update(patients[index])
        left.subtract(kinds)
    return parts
