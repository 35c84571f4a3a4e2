"""Statistics and conclusions drawn from results."""
