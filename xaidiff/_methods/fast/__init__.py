"""The fast sampler."""
