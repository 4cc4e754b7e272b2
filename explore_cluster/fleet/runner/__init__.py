"""The process in which user code runs, and the keeper that kills it when its slot has gone."""
