"""Real envs and the dream, behind one World interface."""
