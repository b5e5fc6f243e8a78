"""Training priors and classifiers."""
