"""V: observations to codes and back."""
