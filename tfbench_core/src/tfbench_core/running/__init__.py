"""Running plans: folders, worker processes, trials and results."""
