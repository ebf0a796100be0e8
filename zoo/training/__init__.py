"""One training run: its settings, its checkpoints and its directory."""
