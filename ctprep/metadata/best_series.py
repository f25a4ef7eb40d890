"""One series for each study."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from ctprep.sources.scan import SourceScan

CHEST_WORDS = ("CHEST", "THORAX", "LUNG", "BODY")
NEARLY_AS_LONG = 0.8


def passed_over(scans: Iterable[SourceScan]) -> dict[str, SourceScan]:
    """For the id of each DICOM series that is not its study's best, the one that is."""
    studies = defaultdict(list)
    for scan in scans:
        if scan.series is not None:
            # Careless anonymisers give one study UID to several patients.
            studies[scan.series.study, scan.series.patient].append(scan)
    best = {study: _best(members) for study, members in studies.items()}
    return {
        s.id: best[study]
        for study, members in studies.items()
        for s in members
        if s is not best[study]
    }


def _best(scans: list[SourceScan]) -> SourceScan:
    """Axial, of the chest, nearly the longest, original; then the thinnest; then the first."""
    info = {scan.id: scan.series for scan in scans if scan.series}

    def prefer(wanted: Callable[[SourceScan], bool]) -> None:
        scans[:] = [scan for scan in scans if wanted(scan)] or scans

    def of_the_chest(scan: SourceScan) -> bool:
        part = info[scan.id].body_part.upper()
        return not part or any(word in part for word in CHEST_WORDS)

    scans = list(scans)
    prefer(lambda scan: scan.problem is None)
    prefer(of_the_chest)
    longest = max(info[scan.id].length_mm for scan in scans)
    prefer(lambda scan: info[scan.id].length_mm >= NEARLY_AS_LONG * longest)
    prefer(lambda scan: "DERIVED" not in info[scan.id].image_type.upper())
    return min(scans, key=lambda scan: round(info[scan.id].length_mm / max(1, scan.slices - 1), 2))
