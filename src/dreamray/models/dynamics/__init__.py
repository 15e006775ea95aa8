"""M: what follows from a code and an action."""
