"""The coordinator's loop, which plans, submits, folds and checkpoints epochs for every kind."""
