"""A run's targets and classes, in the order of the model's outputs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ctprep import CtprepError, Scan
from ctprep.support.text import some_of
from ctprep.support.vocabulary import NEGATIVE, POSITIVE, answer_named, class_named, class_order
from train.data.targets import Labels, refuse_lists
from train.models.settings import LABEL

MAX_CLASSES = 50
UNLABELLED = -1


@dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]  # the positive class, where there is one, comes last
    positive: str | None
    targets: tuple[str, ...] = (LABEL,)  # several targets each have the classes no and yes

    @property
    def multi_label(self) -> bool:
        return len(self.targets) > 1

    @property
    def outputs(self) -> tuple[str, ...]:
        """What the model gives a probability for."""
        return self.targets if self.multi_label else self.names

    @property
    def positive_index(self) -> int | None:
        return None if self.positive is None else self.names.index(self.positive)

    def indices(self, scans: Iterable[Scan], labels: Labels) -> np.ndarray:
        """Each scan's class: (scans,), or (scans, targets) with UNLABELLED for a blank."""
        index = {None: UNLABELLED} | {name: i for i, name in enumerate(self.names)}
        rows = np.array([[index[name] for name in labels[scan.id]] for scan in scans])
        return rows if self.multi_label else rows[:, 0]

    @classmethod
    def among(
        cls, rows: Sequence[Sequence[str | None]], targets: tuple[str, ...], positive: str | None
    ) -> "Classes":
        """`rows` has each training scan's class for each target."""
        if len(targets) > 1:
            if positive is not None:
                raise CtprepError("--positive needs a single target; of several, yes is positive")
            for target, *names in zip(targets, *rows, strict=True):
                if not any(names):
                    raise CtprepError(
                        f"the column {target!r} is blank for every scan to train on; name the "
                        "other columns with --target"
                    )
            return cls((NEGATIVE, POSITIVE), POSITIVE, targets)
        return cls._of_one(class_order(name for (name,) in rows), targets[0], positive)

    @classmethod
    def _of_one(cls, names: list[str], target: str, positive: str | None) -> "Classes":
        refuse_lists(names, target)
        if len(names) < 2:
            raise CtprepError(
                f"in the column {target!r}, every scan to train on is {names[0]!r}; training needs "
                "two classes"
            )
        if len(names) > MAX_CLASSES:
            raise CtprepError(
                f"the column {target!r} has {len(names):,} values ({some_of(names)}), past the "
                f"limit of {MAX_CLASSES} classes; choose another with --target"
            )
        if positive is not None:
            spellings = (positive, positive.lower(), class_named(positive), answer_named(positive))
            chosen = next((name for name in spellings if name in names), None)
            if chosen is None:
                raise CtprepError(f"--positive {positive} is not among {', '.join(names)}")
        elif POSITIVE in names:
            chosen = POSITIVE
        elif len(names) > 2:
            chosen = None
        elif NEGATIVE in names:
            (chosen,) = set(names) - {NEGATIVE}
        else:
            raise CtprepError(
                f"the classes are {names[0]!r} and {names[1]!r}; name the positive one with "
                "--positive"
            )
        return cls(tuple(class_order(names, chosen)), chosen, (target,))
