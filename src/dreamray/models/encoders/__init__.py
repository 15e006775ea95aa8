"""The encoder: observations to codes and back."""
