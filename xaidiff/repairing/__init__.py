"""Fine-tuning a copy of a model to ignore the reasons that its user does not want."""
