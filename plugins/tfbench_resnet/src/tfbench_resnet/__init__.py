"""ResNet50 scenarios for tfbench."""
