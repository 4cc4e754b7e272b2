"""Episodes that a policy drives, with no language model and no sandbox. It runs in a runner.

`loop.run_policy` steps a `World`: a Gymnasium environment, or any robot behind its server.
"""
