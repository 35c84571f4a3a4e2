"""Settings: parsing values, applying overrides, and refusing conflicts."""
