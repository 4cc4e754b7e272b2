"""The skills, guards and events that a program uses in an episode. They run in the sandbox.

They need only the standard library and numpy. The program shares their process, so nothing here
confines it. That is done by the sandbox, the robot's server, and the runner, which trusts nothing
reported from here.
"""
