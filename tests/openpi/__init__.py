"""A check against openpi's own code, which needs an environment of its own."""
