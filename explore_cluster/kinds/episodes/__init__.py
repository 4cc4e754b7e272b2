"""Runs of robot episodes, one for each task and seed.

The track runs in the coordinator. The options, jobs, records and library are shared with runners.
"""
