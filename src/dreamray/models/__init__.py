"""The world model: codecs (V) and dynamics (M)."""
