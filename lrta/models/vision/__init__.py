"""Image encoders, their features, and the feature cache."""
