"""One small plugin for each thing that can be supplied from outside."""
