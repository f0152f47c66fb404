"""Moved to analysis.history."""

from adaptive_fs.analysis.history import GrowingHistory  # noqa: F401
