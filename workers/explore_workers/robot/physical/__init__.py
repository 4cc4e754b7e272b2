"""Physical robots: a lab's profile file, the robot's server, and the operator's commands.

`server`, `episodes` and `motion` run in the robot's server. `sidecar` runs in the node that starts
it. `checking`, `discovery` and `operating` run in the `robot` commands. The rest is shared.
"""
