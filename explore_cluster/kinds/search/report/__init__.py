"""Reading, verifying and reporting a stored search. It needs no Redis and no coordinator."""
