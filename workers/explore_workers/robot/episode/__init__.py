"""The part of an episode that runs in a runner: the model's turns, budgets and recording.

The entry point is `loop.run_episode`. The part in the sandbox is `robot.session`.
"""
