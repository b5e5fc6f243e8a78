"""Making explanations with a bundle, on a device."""
