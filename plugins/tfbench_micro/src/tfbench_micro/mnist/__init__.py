"""A small conv net on MNIST, and the dataset itself, which any model may name."""
