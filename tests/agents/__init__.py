"""Checks with outside coding agents, which `make check-agents` runs."""
