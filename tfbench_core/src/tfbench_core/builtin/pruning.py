"""Magnitude pruning for any model."""
