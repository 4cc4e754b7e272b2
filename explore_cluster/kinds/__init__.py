"""The kinds of run, one folder each. `runs/kind.py` says what a kind supplies.

This code runs in the coordinator and in commands that read runs. Runners import only the models of
what they are sent and send back.
"""
