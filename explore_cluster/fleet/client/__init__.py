"""What a coordinator or an operator calls."""
