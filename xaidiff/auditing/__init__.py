"""What users run on their own classifier: `check` and `audit`."""
