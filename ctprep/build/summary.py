"""What a `crop` run did."""

from collections import Counter
from dataclasses import dataclass, field

from ctprep.errors import Failure
from ctprep.sources.scan import Skipped
from ctprep.support.text import counted, natural_key, one_line, some_of


@dataclass
class Summary:
    store: str
    cropped: int = 0  # scans
    slices: int = 0  # read from those scans
    kept: int = 0
    unchanged: int = 0
    relabelled: int = 0
    failures: list[Failure] = field(default_factory=list)
    gone: list[str] = field(default_factory=list)
    excluded: dict[str, str] = field(default_factory=dict)  # id to reason
    passed_over: dict[str, str] = field(default_factory=dict)  # id to its study's best series
    skipped: dict[str, Skipped] = field(default_factory=dict)
    skipped_slices: list[str] = field(default_factory=list)  # ids of scans that lost some
    notes: list[str] = field(default_factory=list)
    labels: Counter[str | None] = field(default_factory=Counter)  # of the whole store
    flagged: int = 0  # scans of the whole store
    seconds: float = 0.0

    def __str__(self) -> str:
        lines = [f"Failed: {scan}: {cause}" for scan, cause in self.failures]
        lines += [f"Passed over: {scan}, for {best}." for scan, best in self.passed_over.items()]
        done = f"Cropped {counted(self.cropped, 'scan')} in {self.seconds:.1f} s"
        if self.cropped:
            rate = self.slices / self.seconds
            done += f": kept {self.kept:,} of {self.slices:,} slices, {rate:,.0f} slices/s"
        lines.append(f"{done}.")
        if self.unchanged:
            relabelled = f", {self.relabelled:,} with new labels" if self.relabelled else ""
            lines.append(f"{counted(self.unchanged, 'scan')} unchanged{relabelled}.")
        if self.failures:
            lines.append(f"{counted(len(self.failures), 'scan')} failed, as listed above.")
        if self.gone:
            lines.append(
                f"{counted(len(self.gone), 'scan')} gone from the source: {some_of(self.gone)}. "
                "The pixels stay, but out of the statistics and training."
            )
        if self.excluded:
            lines.append(
                f"{counted(len(self.excluded), 'scan')} excluded: {some_of([*self.excluded])}."
            )
        if self.skipped_slices:
            lines.append(f"Bad slices were left out of {some_of(self.skipped_slices)}.")
        lines += [*map(str, self.skipped.values()), *self.notes]
        lines.append(f"{self.store} holds {counted(self.labels.total(), 'scan')}{self._classes()}.")
        if self.flagged:
            lines.append(f"{counted(self.flagged, 'scan')} flagged; `ctprep check` says why.")
        return "\n".join(map(one_line, lines))

    def _classes(self) -> str:
        names = sorted(filter(None, self.labels), key=natural_key)
        counts = [f"{self.labels[name]:,} {name}" for name in names]
        if self.labels[None]:
            counts.append(f"{self.labels[None]:,} unlabelled")
        return f" ({some_of(counts, 6)})" if counts else ""
