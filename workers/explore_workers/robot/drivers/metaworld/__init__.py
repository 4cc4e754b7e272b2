"""The driver of Meta-World's Sawyer arm and 50 tasks, under joint position control.

It runs in a simulator's server. `options` and `tasks` need no simulator, and are imported elsewhere
too.
"""
