"""Settings, the run folder and the co-training loop."""
