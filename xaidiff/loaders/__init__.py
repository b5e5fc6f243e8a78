"""Users' classifiers: opening them, feeding them, and reading their outputs."""
