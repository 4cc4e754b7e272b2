"""Planners: which items an arm runs in each epoch, and in which order."""
