"""Our own measurements: `evaluate`, `reproduce` and `bench`."""
