"""Reading, verifying and reporting a stored run of episodes. It needs no Redis or coordinator."""
