"""The gateway: a model's endpoint as a sandboxed program sees it, metered and without the key.

It runs in the sandbox's owner, and treats all that the program sends as untrusted.
"""
