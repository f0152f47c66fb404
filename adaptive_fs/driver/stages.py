"""Moved to analysis.stages."""

from adaptive_fs.analysis.stages import Stages  # noqa: F401
