"""Text and frame in, Sample out."""
