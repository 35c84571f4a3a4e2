"""RevNet scenarios for tfbench."""
