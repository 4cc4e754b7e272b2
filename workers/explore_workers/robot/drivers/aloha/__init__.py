"""The driver of ALOHA's two arms, on gym-aloha's models, scenes and rewards.

It runs in a simulator's server. `options` and `tasks` need no simulator, and are imported elsewhere
too.
"""
