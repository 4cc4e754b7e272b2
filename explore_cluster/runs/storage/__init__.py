"""The run directory and its files. The coordinator writes them, and other commands read them."""
