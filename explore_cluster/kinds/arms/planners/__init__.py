"""Planners, which choose the items of an arm's epoch and their order, in the coordinator."""
