"""Keeping a process that runs for months at the size that it needs."""

import asyncio
import ctypes
import gc
from typing import NoReturn

COLLECT_EVERY_S = 60.0
_M_ARENA_MAX = -8
_LIBC = ctypes.CDLL(None)


def prepare_heap() -> None:
    """Call this after the imports, and before any thread starts.

    glibc gives each thread a heap of its own, which keeps the most that the thread has ever needed. Ours
    take turns at the interpreter's lock, so they can share.
    """
    if mallopt := getattr(_LIBC, "mallopt", None):  # only glibc has it
        mallopt(_M_ARENA_MAX, 1)
    gc.freeze()  # the modules stay for good, and are most of what a collection would search


async def keep_collecting() -> NoReturn:
    """Python collects old objects by their number and not their size, which in a steady process is never.

    A TLS link that has failed is a few such objects, held by its exception, and 300 kB of buffers.
    """
    while True:
        await asyncio.sleep(COLLECT_EVERY_S)
        gc.collect()
        if trim := getattr(_LIBC, "malloc_trim", None):
            trim(0)
