"""Runs of arms: strategies that explore an adapter's items and compete on novelty.

The track, the planners and the ledger run in the coordinator. Runners share `items` and `records`.
"""
