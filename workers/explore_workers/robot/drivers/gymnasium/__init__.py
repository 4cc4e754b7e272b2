"""The driver of any Gymnasium environment, which policies act in directly.

It runs in the runner, beside the policy, and not in a robot's server. No model-written code is
there to be kept from the outcome, and a message for each step would slow a fast environment.
"""
