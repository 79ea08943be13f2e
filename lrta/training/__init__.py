"""Each model's training data, loss and validation. The training loop is in `pipelines`."""
