"""nnU-Net's one label map, with consecutive values, from any number of masks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from shlex import quote

import numpy as np

from ctprep.errors import CtprepError, ScanError
from ctprep.export.survey import block_indices
from ctprep.store.scan import Scan

RESERVED = ("background", "ignore")  # nnU-Net gives these names a meaning
ON = {1, 255}  # the two usual ways to write a yes-or-no mask
MOST_LABELS = 2**15 - 1  # nnU-Net holds labels as int16


@dataclass(frozen=True)
class Labels:
    names: dict[str, int]  # as in dataset.json
    of_value: dict[str, dict[int, int]]  # for each mask, the label of each of its values
    later_mask_wins: bool  # else masks must not overlap

    @classmethod
    def of(
        cls, masks: Sequence[str], values: Iterable[Mapping[str, list[int]]], *, is_ordered: bool
    ) -> "Labels":
        """`values` gives, for each scan, the values other than 0 in each of its masks."""
        values = list(values)
        names = {RESERVED[0]: 0}
        of_value: dict[str, dict[int, int]] = {mask: {} for mask in masks}
        for mask in masks:
            for name, own in _classes(mask, [each[mask] for each in values if mask in each]):
                while name in names or name in RESERVED:
                    name += "_"
                of_value[mask] |= dict.fromkeys(own, len(names))
                names[name] = len(names)
        if len(names) > MOST_LABELS:
            raise CtprepError(
                f"the masks hold {len(names):,} different values, which is more than nnU-Net "
                "takes; choose the label maps among them with --mask"
            )
        return cls(names, of_value, is_ordered)

    def blocks(self, scan: Scan) -> Iterator[np.ndarray]:
        masks = [mask for mask in self.of_value if mask in scan.masks]
        for indices in block_indices(scan):
            merged = np.zeros((len(indices), *scan.shape[1:]), np.min_scalar_type(len(self.names)))
            for mask in masks:
                block = scan.read_mask(mask, indices)
                marked = block != 0
                may_clash = mask != masks[0] and not self.later_mask_wins
                if may_clash and (taken := merged[marked]).any():
                    raise self._overlap(int(taken.max()), mask)
                values = sorted(self.of_value[mask])
                labels = np.array([self.of_value[mask][value] for value in values], merged.dtype)
                if len(labels) == 1:  # most masks, and far faster
                    merged[marked] = labels[0]
                else:
                    merged[marked] = labels[np.searchsorted(values, block[marked])]
            yield merged

    def _overlap(self, label: int, second: str) -> ScanError:
        first = next(mask for mask, labels in self.of_value.items() if label in labels.values())
        return ScanError(
            f"the masks {first} and {second} overlap, and nnU-Net takes one label for each voxel. "
            f"Name the masks to use, such as --mask {quote(first)} --mask {quote(second)}; where "
            "they overlap, the one that you name last wins"
        )


def _classes(mask: str, by_scan: list[list[int]]) -> list[tuple[str, list[int]]]:
    """The name of each label that a mask gives, with the values that belong to it."""
    found = sorted(set().union(*by_scan))
    if len(found) < 2 or (set(found) == ON and max(map(len, by_scan)) == 1):
        return [(mask, found)]
    return [(f"{mask}_{value}", [value]) for value in found]
