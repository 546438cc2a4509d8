"""Tunes the C library's memory allocator for training."""

import ctypes
import functools
import os
import platform

import pyarrow as pa

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -2, -3, -8


def reuse_freed_memory() -> None:
    """Has glibc keep a step's tensors' memory for the next step.

    By default it hands large blocks back at once, and faulting them in again takes up to a
    fifth of a step.
    """
    if _has_glibc():
        for option, mebibytes in (_MMAP_THRESHOLD, 8), (_TRIM_THRESHOLD, 128), (_TOP_PAD, 64):
            ctypes.CDLL(None).mallopt(option, mebibytes * 2**20)


def share_heaps() -> None:
    """Has new threads share glibc's heaps, of which each would otherwise keep up to 64 MiB."""
    if _has_glibc():
        ctypes.CDLL(None).mallopt(_ARENA_MAX, max((os.cpu_count() or 1) // 2, 1))


def release_freed_memory() -> None:
    """Hands back what one stage has freed, as the next one allocates in other threads and sizes."""
    pa.default_memory_pool().release_unused()
    if _has_glibc():
        ctypes.CDLL(None).malloc_trim(0)


@functools.cache
def _has_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"
