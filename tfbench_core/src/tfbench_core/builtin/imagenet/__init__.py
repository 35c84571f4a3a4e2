"""ImageNet records as a dataset that any scenario may name."""
