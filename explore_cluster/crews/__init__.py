"""Crews: the nodes that a policy chose for an arm, and replaces as nodes come and go (churn).

This runs in the coordinator of a live run, and in `crews replay`, which needs no fleet.
"""
