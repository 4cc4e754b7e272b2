"""What every process may use, and what knows nothing of runs or fleets."""
