"""Predictions in the formats of other systems."""
