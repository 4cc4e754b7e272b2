"""The proposers. Each is called in a thread of its own, with a `request.Brief`."""
