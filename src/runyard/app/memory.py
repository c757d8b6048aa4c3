"""Keeping a process that runs for months at the size that it needs."""

import ctypes

_M_ARENA_MAX = -8


def share_one_heap() -> None:
    """glibc gives each thread a heap of its own, which keeps the most that the thread has ever needed.

    Ours take turns at the interpreter's lock, so they can share. Call this before any of them starts.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # only glibc has it
        mallopt(_M_ARENA_MAX, 1)
