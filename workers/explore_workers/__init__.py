"""The handlers, which carry out units on a node, and the sandbox and robots that they use.

A handler runs in a runner. Each subpackage says which of its modules run in another process.
"""
