"""The process in which user code runs, and the keeper that ends it with its owner."""
