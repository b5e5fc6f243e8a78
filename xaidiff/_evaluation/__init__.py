"""Checks, audits, scores, the paper's tables and the benchmark."""
