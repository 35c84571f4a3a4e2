"""The hooks that tfbench loads."""
