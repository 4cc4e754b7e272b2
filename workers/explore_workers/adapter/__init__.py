"""The handler that runs an adapter's items and episode groups. All of it runs in a runner."""
