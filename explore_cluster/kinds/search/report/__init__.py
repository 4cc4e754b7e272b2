"""Reading a search: its result, its checks and its report."""
