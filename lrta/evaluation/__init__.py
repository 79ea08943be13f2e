"""References, predictions, metrics and baselines."""
