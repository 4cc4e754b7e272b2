"""Scoring a candidate: its tasks, the cells that go to nodes, and the report that they make."""
