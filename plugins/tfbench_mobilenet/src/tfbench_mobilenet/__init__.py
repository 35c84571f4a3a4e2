"""MobileNetV1 scenarios for tfbench."""
