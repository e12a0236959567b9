"""The garbage collector and the memory allocator, set for large models."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def fewer_collections() -> Iterator[None]:
    """Importing torch and timm makes a million lasting objects, and a third of its time goes on searching them."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000, *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def keep_freed_memory() -> None:
    """glibc hands each layer's activations back to the kernel and faults them in again, a seventh of a pass's time.

    The setting lasts. It holds back up to 256 MB, where glibc by itself comes to hold back 64.
    """
    if library := _glibc():
        trim_threshold, mapping_threshold = -1, -3
        library.mallopt(trim_threshold, 2**28)
        library.mallopt(mapping_threshold, 2**25)


def return_freed_memory() -> None:
    """A model that is dropped leaves gaps in the heap of the thread that loaded it, which other threads cannot use."""
    gc.collect()
    if library := _glibc():
        library.malloc_trim(0)


def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
