"""Episodes on disk, and batches drawn from them."""
