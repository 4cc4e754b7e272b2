"""The `worker` process, which supervises a node's Celery and decides which runs it accepts."""
