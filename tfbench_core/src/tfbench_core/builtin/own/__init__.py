"""The worker's side of the user's own files, saved models and benchmark classes."""
