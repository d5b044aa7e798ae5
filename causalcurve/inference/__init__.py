"""Covariances, resampling and critical values, for every method."""
