"""Moved to analysis.features."""

from adaptive_fs.analysis.features import FeatureRecipe, SegmentFeatures, featurize  # noqa: F401
