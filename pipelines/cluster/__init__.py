"""Start or join a Ray cluster, and schedule work on it."""
