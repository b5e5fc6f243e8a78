"""The version of xaidiff. The package build reads it here, and saved files record it."""

__version__ = "0.10.0"
