"""Measuring V, M and C of a trained bundle, for the report."""
