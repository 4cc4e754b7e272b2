"""Reading runs and fleets: results, comparison, export, verification, status and HTML.

This is what all kinds of run share. It runs in commands and in the Python API, never on a node.
"""
