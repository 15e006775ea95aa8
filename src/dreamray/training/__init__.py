"""Learners: playing, fitting models and evolving controllers."""
