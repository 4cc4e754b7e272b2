"""Episode experiments: tasks × seeds."""
