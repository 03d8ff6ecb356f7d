"""The run's folder: its settings, status, lease and checkpoints."""
