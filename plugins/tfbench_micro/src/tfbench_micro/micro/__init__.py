"""One small MLP in three styles, where the cost is Keras and not the arithmetic."""
