"""Several passes of the scanner under one series UID."""

import hashlib
import shutil

import numpy as np
import pytest
from dicom_files import GAP_MM, assert_is_clean, save, series
from helpers import only_failure, only_scan
from hypothesis import given, settings, strategies as st
from source_trees import found

TINY = np.zeros((1, 2, 2), np.int16)


def scanned(name, levels, numbers, shift=0.0, **tags):
    """A pass, as a dataset for each file name."""
    datasets = {}
    for level, number in zip(levels, numbers, strict=True):
        (dataset,) = series(TINY, InstanceNumber=number, **tags)
        dataset.SOPInstanceUID += f".{ord(name)}.{level + 1}"
        dataset.ImagePositionPatient[2] -= level * GAP_MM + shift
        datasets[f"{name}{level}"] = dataset
    return datasets


def save_in_no_order(datasets):
    """Returns each dataset's name, by its file's."""
    shutil.rmtree("data", ignore_errors=True)
    names = {f"{hashlib.sha1(name.encode()).hexdigest()}.dcm": name for name in datasets}
    for file, name in names.items():
        save("data/scan", [datasets[name]], file)
    return names


def assert_found(*passes):
    names = save_in_no_order({name: each for own in passes for name, each in own.items()})
    scans = found().values()
    assert not any(scan.problem for scan in scans)
    slices = [{names[each.file.name] for each in scan.reader.slices()} for scan in scans]
    assert sorted(map(sorted, slices)) == sorted(map(sorted, passes))


STRETCHES = st.builds(range, st.integers(0, 3), st.integers(12, 18))


@settings(max_examples=40)
@given(
    STRETCHES, STRETCHES, st.sampled_from([0, 3]), st.sampled_from([1, 4, 99]), st.integers(4, 20)
)
def test_passes_whose_numbers_run_on_are_not_spliced(first, second, shift, slab, lost):
    first = [level for level in first if level != lost]
    one = scanned("a", first, range(len(first)))
    other = scanned("b", second, range(len(first), len(first) + len(second)), shift)
    for dataset in (one | other).values():
        dataset.AcquisitionNumber = dataset.InstanceNumber // slab
    assert_found(one, other)


@pytest.mark.parametrize("shift", [0, GAP_MM / 2])
@pytest.mark.parametrize("tags", [{"ConvolutionKernel": "B70f"}, {"SliceThickness": 1}])
def test_reconstructions_with_the_same_numbers_are_not_shuffled(shift, tags):
    assert_found(
        scanned("a", range(12), range(12)), scanned("b", range(16), range(16), shift, **tags)
    )


def test_passes_that_nothing_tells_apart_fail():
    save_in_no_order(scanned("a", range(12), range(12)) | scanned("b", range(12), range(12)))
    assert "give each pass a folder of its own" in only_failure()


def test_phases_that_are_scanned_slab_by_slab_stay_apart():
    first = scanned("a", range(12), [*range(6), *range(12, 18)])
    assert_found(first, scanned("b", range(12), [*range(6, 12), *range(18, 24)]))


@settings(max_examples=30)
@given(
    st.permutations(range(20)) | st.sampled_from([[n * k % 20 for n in range(20)] for k in (3, 7)])
)
def test_one_pass_is_one_scan_however_it_is_numbered(numbers):
    assert_found(scanned("a", range(20), numbers))


@pytest.mark.parametrize("keyword", ["PatientBirthDate", "ImageOrientationPatient"])
@pytest.mark.parametrize("lacking", [[9], [0, 4, 5]])
def test_slices_that_lack_one_value_stay_in_their_series(keyword, lacking):
    datasets = series()
    for index in lacking:
        delattr(datasets[index], keyword)
    save("data/scan", datasets)
    save("whole/scan", series())
    scan = only_scan()
    assert_is_clean(scan)
    assert scan.patient == only_scan("whole", "whole.zarr").patient


def test_slabs_that_overlap_are_one_pass():
    save_in_no_order(
        scanned("a", range(20), range(20)) | scanned("b", range(13, 33), range(20, 40))
    )
    assert [scan.slices for scan in found().values()] == [33]


def test_thinner_slices_in_the_middle_stay_in_their_pass():
    ends = scanned("a", [*range(8), *range(16, 24)], [*range(8), *range(8)])
    assert_found(ends | scanned("b", range(8, 16), range(8), SliceThickness=1))


def test_acquisitions_that_interleave_stay_apart_beside_another_reconstruction():
    first, second = (
        scanned(name, range(start, 20, 2), range(10), AcquisitionNumber=start)
        for start, name in enumerate("ab")
    )
    assert_found(first, second, scanned("c", range(20), range(20), SliceThickness=1))


def test_the_way_back_keeps_its_first_slice():
    assert_found(scanned("a", range(14), range(14)), scanned("b", range(19, -1, -1), range(14, 34)))


def test_a_short_pass_takes_no_slice_from_the_whole_one():
    whole = scanned("b", range(30), range(4, 34))
    names = save_in_no_order(scanned("a", range(20, 24), range(4)) | whole)
    (scan,) = found().values()
    assert [names[each.file.name] for each in scan.reader.slices()] == list(whole)


@pytest.mark.parametrize("levels", [range(19, -1, -1), range(4, 20)], ids=["back", "shifted"])
def test_passes_that_both_count_from_one_are_parted_by_their_names_or_fail(levels):
    first, second = scanned("a", range(20), range(20)), scanned("b", levels, range(len(levels)))
    save("named/scan", first.values(), "pre_{}.dcm")
    save("named/scan", second.values(), "art_{}.dcm")
    names = [{s.file.name[:3] for s in scan.reader.slices()} for scan in found("named").values()]
    assert sorted(map(list, names)) == [["art"], ["pre"]]
    save_in_no_order(first | second)
    assert "give each pass a folder of its own" in only_failure()


def test_twins_that_alternate_in_the_files_fail():
    pairs = zip(*(scanned(name, range(12), range(12)).values() for name in "ab"), strict=True)
    save("data/scan", [each for pair in pairs for each in pair], "IM{:05}")
    assert "give each pass a folder of its own" in only_failure()


@pytest.mark.parametrize("numbers", [[None] * 12, [1, 2, 3] * 4], ids=["blank", "by slab"])
def test_acquisitions_need_no_numbers_to_be_told_apart(numbers):
    assert_found(*(scanned(n, range(12), numbers, AcquisitionNumber=ord(n)) for n in "ab"))
