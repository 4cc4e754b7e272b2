"""The one loop that takes any kind of run from plan to checkpoint, epoch after epoch."""
