"""The release's number. The build reads it from here, and stored files record it."""

__version__ = "0.9.0"
