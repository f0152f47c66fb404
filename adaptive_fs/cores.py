"""How much of the machine is ours."""

import os

DEVICE_VARIABLE = "ADAPTIVE_FS_DEVICE"
"""Holds the index of a worker's GPU, among those that the user has left visible."""


def available_cores() -> int:
    """Count the cores that this process may use, which a batch system may have narrowed."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
