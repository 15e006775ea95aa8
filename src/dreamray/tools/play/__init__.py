"""Playing a dream in the browser."""
