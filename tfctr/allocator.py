"""Tunes the C library's memory allocator for training and scoring."""

import ctypes
import functools
import platform

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3


@functools.cache
def reuse_freed_memory() -> None:
    """Has glibc keep a step's tensors' memory for the next step.

    By default it hands large blocks back at once, and faulting them in again takes up to a
    fifth of a step.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, mebibytes in (_MMAP_THRESHOLD, 32), (_TRIM_THRESHOLD, 128), (_TOP_PAD, 64):
            ctypes.CDLL(None).mallopt(option, mebibytes * 2**20)
