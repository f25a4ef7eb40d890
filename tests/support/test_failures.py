from ctprep.errors import Failure
from ctprep.support.failures import failure_lines


def test_failures_with_different_remedies_keep_their_own_lines():
    failures = [
        Failure(f"{n}.nii", f"{n}.nii: its values run up to {n}; pass --hu-offset {offset}")
        for n, offset in enumerate([1024, 8192] * 6)
    ]
    lines = failure_lines(failures, "the list")
    assert [line.rpartition("The first: ")[2] for line in lines] == [
        "its values run up to 0; pass --hu-offset 1024",
        "its values run up to 1; pass --hu-offset 8192",
    ]
    assert all("6 scans" in line for line in lines)
