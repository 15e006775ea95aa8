"""Controllers (C), policies, the rollout loop and the deployable agent."""
