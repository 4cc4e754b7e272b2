"""A child of Celery: it holds a grant's lease while one of its runners does the work."""
