"""Searches over source trees: propose a candidate, score it, and name a champion.

The tracks and proposers run in the coordinator. Scoring runs on nodes, in `explore_workers.scorer`.
"""
