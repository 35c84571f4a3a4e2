"""Keras overhead and MNIST scenarios for tfbench."""
