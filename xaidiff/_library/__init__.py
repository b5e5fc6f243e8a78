"""The public classes. Each is a thin face on a private one, so that the core is free to change."""
