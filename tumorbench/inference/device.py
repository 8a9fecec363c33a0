"""The device that networks run on."""

import ctypes
import platform
from functools import cache

import torch

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


@cache
def best_device() -> torch.device:
    if torch.cuda.is_available():
        torch.backends.cudnn.benchmark = True
        return torch.device("cuda")
    if platform.libc_ver()[0] == "glibc":
        # Keep freed feature maps for the next step; otherwise the kernel zeroes every page again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    return torch.device("cpu")


def describe_device() -> str:
    device = best_device()
    return torch.cuda.get_device_name(device) if device.type == "cuda" else f"CPU, {torch.get_num_threads()} threads"


def mixed_precision(device: torch.device) -> torch.autocast:
    """Float16 on GPUs, since a V100 has no bfloat16."""
    return torch.autocast(device.type, torch.float16, enabled=device.type == "cuda")


def wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
