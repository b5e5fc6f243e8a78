"""Our own networks and priors, and their checkpoints."""
