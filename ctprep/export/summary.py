"""What an export or a restore did."""

from collections import defaultdict
from dataclasses import dataclass, field

from ctprep.errors import Failure
from ctprep.support.text import counted, one_line, some_of


@dataclass
class Summary:
    """An export lists scans by their ids. A restore lists predictions by their paths."""

    folder: str
    noun: str  # what is listed
    written: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    removed: int = 0  # the files of an earlier run that were no longer wanted
    notes: list[str] = field(default_factory=list)

    def note(self, names: list[str], remark: str) -> None:
        if names:
            self.notes.append(f"{counted(len(names), self.noun)} ({some_of(names)}): {remark}.")

    def __str__(self) -> str:
        by_cause = defaultdict(list)
        for name, cause in self.failures:
            by_cause[cause].append(name)
        failures = [f"Failed: {some_of(names, 10)}: {cause}" for cause, names in by_cause.items()]
        counts = [f"Wrote {counted(len(self.written), self.noun)} to {self.folder}."]
        if self.unchanged:
            counts.append(f"{len(self.unchanged):,} needed no change.")
        if self.removed:
            counts.append(f"Removed {counted(self.removed, 'outdated file')}.")
        if self.failures:
            counts.append(f"{len(self.failures):,} failed.")
        return "\n".join(map(one_line, [*self.notes, *failures, " ".join(counts)]))
