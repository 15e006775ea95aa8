"""World Machine: a causal transformer whose tokens are latent states."""
