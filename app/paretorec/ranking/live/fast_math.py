"""Exponentials and logarithms with a relative error near 1e-5. LLVM vectorises these, and not the C library's."""

import numpy as np

from paretorec.ranking.arrays import exact_kernel


@exact_kernel
def fast_exp2(exponent: np.float32) -> np.float32:
    """Return 2 ** `exponent`, which is clipped to between -60 and 60."""
    exponent = min(max(exponent, np.float32(-60)), np.float32(60))
    whole = np.floor(exponent)
    fraction = exponent - whole
    series = np.float32(0.01353417) * fraction + np.float32(0.05201146)
    series = (series * fraction + np.float32(0.24144275)) * fraction + np.float32(0.69300383)
    power: np.float32 = (series * fraction + np.float32(1)) * np.int32((np.int32(whole) + 127) << 23).view(np.float32)
    return power


@exact_kernel
def fast_log(value: np.float32) -> np.float32:
    """Return the natural logarithm of a positive `value`."""
    bits = np.float32(value).view(np.int32)
    mantissa = np.int32(bits & 0x7FFFFF | 0x3F800000).view(np.float32)
    ratio = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    square, exponent = ratio * ratio, np.float32(np.int32((bits >> 23) - 127))
    series = (np.float32(2 / 7) * square + np.float32(2 / 5)) * square + np.float32(2 / 3)
    return np.float32((series * square + np.float32(2)) * ratio + exponent * np.float32(0.6931471805599453))
