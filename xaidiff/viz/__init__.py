"""Figures, sheets and reports, made from results."""
