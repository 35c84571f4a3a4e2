"""Results: their schema, their store, and the environment they record."""
