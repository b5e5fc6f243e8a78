"""Priors, classifiers and their bundles on disk."""
