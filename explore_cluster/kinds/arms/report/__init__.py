"""Reading, verifying and reporting a stored run of arms. It needs no Redis and no coordinator."""
