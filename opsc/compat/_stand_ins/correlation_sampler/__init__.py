"""``spatial_correlation_sampler``. Pickled models name its inner module."""

from .spatial_correlation_sampler import SpatialCorrelationSampler, spatial_correlation_sample

__all__ = ["SpatialCorrelationSampler", "spatial_correlation_sample"]
