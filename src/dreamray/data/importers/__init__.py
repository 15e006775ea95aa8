"""Reading logged steps from users' files."""
