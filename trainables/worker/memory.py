"""Let a training process keep the memory that it frees, and the driver give it back."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_KERNELS_OF_A_STEP = 64


def keep_freed_memory(small_steps: bool = False) -> None:
    """Stop glibc from returning large tensors to the kernel, which zeroes them for each step.

    This affects the whole process, so it is for workers and not for a user's own program.
    `small_steps` says that a small model trains on small batches.
    """
    # oneDNN would keep a kernel for each number of tokens, and those split the heap into gaps
    # that no tensor fits. It reads this before its first kernel. In a small step the gaps are small
    # and making kernels takes a fifth of the time, so one step's are kept for all its layers.
    kernels = _KERNELS_OF_A_STEP if small_steps else 0
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", str(kernels))
    # PyTorch keeps those of bfloat16 products in a cache of its own, whose least size is 1.
    os.environ.setdefault("LRU_CACHE_CAPACITY", str(max(1, kernels)))
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)


def return_freed_memory() -> None:
    """Give back the gaps in glibc's heaps, which a large fit leaves and no later work would use."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
