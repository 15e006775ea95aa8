"""Measuring the encoder, the dynamics model and the controller of a trained agent, for the report."""
