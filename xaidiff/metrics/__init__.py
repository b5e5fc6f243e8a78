"""Closeness, validity, fidelity and the verdict."""
