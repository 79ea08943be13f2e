"""One training loop for every model: DeepSpeed on Ray Train workers, in Ray Tune trials."""
