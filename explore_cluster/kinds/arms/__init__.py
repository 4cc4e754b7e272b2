"""Arms: the ledger, the planners, the catalog and episode groups."""
