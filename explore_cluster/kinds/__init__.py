"""The kinds of run, one folder each. `runs/kind.py` says what a kind supplies."""
