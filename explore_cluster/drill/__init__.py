"""Drills: an experiment runs undisturbed, then under faults, and the two runs are compared.

This runs in the `drill` command, which starts its own Redis, nodes and coordinator as children.
"""
