"""Histograms of times, each held in one integer with 32 bits to a bin.

To merge two, or to take a job back out, is then a single addition, which matters because reports merge
thousands of them beside the control loop.
"""

import math
import struct
from bisect import bisect_left
from itertools import accumulate

GROWTH = 1.08  # from one bin to the next
ERROR = 0.04  # of a percentile, at most: the square root of that, less one
LEAST_MS = 100  # all that is shorter reads as none
_LAST_BIN = 240  # over 100 days
_BIN_BITS = 32


def of(time_ms: int) -> int:
    index = 0 if time_ms < LEAST_MS else 1 + int(math.log(time_ms / LEAST_MS, GROWTH))
    return 1 << _BIN_BITS * min(index, _LAST_BIN)


def percentiles_s(histogram: int, *fractions: float) -> list[float]:
    """By nearest rank. The histogram must not be empty."""
    bins = _bins(histogram)
    below = list(accumulate(struct.unpack(f"<{bins}I", histogram.to_bytes(4 * bins, "little"))))
    found = (bisect_left(below, math.ceil(fraction * below[-1])) for fraction in fractions)
    return [round(LEAST_MS / 1000 * GROWTH ** (index - 0.5), 3) if index else 0.0 for index in found]


def pack(histogram: int) -> bytes:
    """The number of the first bin in use, and the bins from there to the last in use."""
    if not histogram:
        return b""
    first = _bins(histogram & -histogram) - 1
    used = histogram >> _BIN_BITS * first
    return bytes([first]) + used.to_bytes(4 * _bins(used), "little")


def unpack(packed: bytes) -> int:
    return int.from_bytes(packed[1:], "little") << _BIN_BITS * packed[0] if packed else 0


def _bins(histogram: int) -> int:
    return -(-histogram.bit_length() // _BIN_BITS)
