"""The robot's server: the one process that owns a driver, and runs the shield.

`__main__` starts a simulator's server. A physical robot's, in `physical`, extends these classes.
"""
