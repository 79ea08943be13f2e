"""A run's directory, lock and provenance."""
