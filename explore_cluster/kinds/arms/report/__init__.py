"""The report of a run of arms."""
