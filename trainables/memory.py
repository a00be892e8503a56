"""Let a training process keep the memory that it frees, and use it again."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """Stop glibc from returning large tensors to the kernel, which zeroes them for each step.

    This affects the whole process, so it is for workers and not for a user's own program.
    """
    # oneDNN would keep a kernel for each number of tokens, and those split the heap into gaps
    # that no tensor fits. It reads this before its first kernel.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "0")
    # PyTorch keeps those of bfloat16 products in a cache of its own, whose least size is 1.
    os.environ.setdefault("LRU_CACHE_CAPACITY", "1")
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
