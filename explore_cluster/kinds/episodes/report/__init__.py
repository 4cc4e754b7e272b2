"""Reading, showing, verifying and reporting a run of episodes."""
