"""Scoring a candidate: its tasks, the cells that go to nodes, and the report that they make.

A cell is one attempt at one task under one profile. This is the coordinator's side of scoring, and
runners share only `cells` and `episodes`.
"""
