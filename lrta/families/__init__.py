"""One package for each model family. None imports another."""
