import numpy as np
from hypothesis import given, settings, strategies as st

from ctprep.params import STANDARD_WINDOW
from ctprep.volume import HuScale


@settings(max_examples=150)
@given(
    st.sampled_from(["<i2", "<u2", ">i2", "u1", "i1"]),
    st.sampled_from([(16, 16), (64, 96), (37, 5)]),
    st.sampled_from([1, 1, 0.5, -1, 3.3]),
    st.sampled_from([-1024, -1024, -1000, 0, -8192, 0.25]),
    st.sampled_from([None, None, 7, 12]),
    st.sampled_from([STANDARD_WINDOW, STANDARD_WINDOW, (-1350, 150), (0, 80)]),
    st.sampled_from([2**7, 2**12, 2**16]),
)
def test_every_way_to_grey_gives_the_formula(dtype, shape, slope, intercept, bits, window, top):
    values = np.random.default_rng(0).integers(top, size=shape).astype(dtype)
    used = values.astype(np.int64)
    if bits := bits if bits and bits < 8 * values.itemsize else None:
        half = 2 ** (bits - 1) * (values.dtype.kind == "i")
        used = (used + half) % 2**bits - half
    expected = np.rint((used * slope + (intercept - window[0])) * 255 / (window[1] - window[0]))
    found = HuScale(slope, intercept, bits).to_grey(values, window)
    np.testing.assert_array_equal(found, expected.clip(0, 255))
