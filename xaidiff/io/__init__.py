"""A classifier together with the networks that explain it, on disk and on a device."""
