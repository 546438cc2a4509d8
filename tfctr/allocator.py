"""Tunes the C library's memory allocator. Only commands may, as they own their process."""

import ctypes
import os
import platform

import pyarrow as pa

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -2, -3, -8
_HAS_GLIBC = platform.libc_ver()[0] == "glibc"


def reuse_freed_memory() -> None:
    """Has glibc keep a step's tensors' memory for the next step.

    By default it hands large blocks back at once, and faulting them in again takes up to a
    fifth of a step.
    """
    _tune({_MMAP_THRESHOLD: 8 << 20, _TRIM_THRESHOLD: 128 << 20, _TOP_PAD: 64 << 20})


def return_large_blocks() -> None:
    """Keeps weights out of glibc's heaps, whose ends `malloc_trim` can't hand back.

    By default, freeing a block of up to 32 MiB sends later ones of its size there.
    """
    _tune({_MMAP_THRESHOLD: 4 << 20, _TRIM_THRESHOLD: 8 << 20, _TOP_PAD: 128 << 10})


def share_heaps() -> None:
    """Has new threads share glibc's heaps, of which each would otherwise keep up to 64 MiB."""
    _tune({_ARENA_MAX: max((os.cpu_count() or 1) // 2, 1)})


def release_freed_memory() -> None:
    """Hands back what one stage has freed, as the next one allocates in other threads and sizes."""
    pa.default_memory_pool().release_unused()
    if _HAS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)


def _tune(options: dict[int, int]) -> None:
    for option, value in options.items() if _HAS_GLIBC else ():
        ctypes.CDLL(None).mallopt(option, value)
