"""Proposers, which turn a `request.ProposalRequest` into a new source tree.

Each is called in a thread of the coordinator. The `command` and `python` proposers then run the
user's code in a child process.
"""
