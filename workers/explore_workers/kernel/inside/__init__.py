"""The code that runs inside the sandbox: its init process, and the interpreter that this forks.

These modules import little, because each import slows the start of every sandbox.
"""
