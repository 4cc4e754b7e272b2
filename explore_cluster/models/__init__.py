"""Calling models: their tables, prices, the chat client and the scripted stand-in.

This runs in whichever process calls a model: a runner, a `python` proposer or the coordinator.
"""
