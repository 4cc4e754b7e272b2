"""This machine: the private cluster, `setup` and `doctor`."""
