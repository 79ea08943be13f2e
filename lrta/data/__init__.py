"""Read source data, and convert it to a prepared data set."""
