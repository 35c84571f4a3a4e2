"""The formats of `tfbench report`, and what they share."""
