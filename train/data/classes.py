"""A run's classes, in the order of the model's outputs."""

from collections.abc import Iterable
from dataclasses import dataclass

from ctprep import CtprepError
from ctprep.support.text import some_of
from ctprep.support.vocabulary import NEGATIVE, POSITIVE, class_named, class_order

MAX_CLASSES = 50


@dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]  # the positive class, where there is one, comes last
    positive: str | None

    @property
    def positive_index(self) -> int | None:
        return None if self.positive is None else self.names.index(self.positive)

    @classmethod
    def among(cls, labels: Iterable[str], positive: str | None) -> "Classes":
        names = class_order(labels)
        if len(names) < 2:
            raise CtprepError(f"every scan to train on is {names[0]!r}; training needs two classes")
        if len(names) > MAX_CLASSES:
            raise CtprepError(
                f"the store has {len(names):,} labels ({some_of(names)}), past the limit of "
                f"{MAX_CLASSES} classes; check the label column"
            )
        if positive is not None:
            spellings = (positive, positive.lower(), class_named(positive))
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
        return cls(tuple(class_order(names, chosen)), chosen)
