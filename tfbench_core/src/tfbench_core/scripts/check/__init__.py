"""A script's check run, which records what it computes and which of its code may be changed."""
