"""Redis: the connection, the Lua script that holds the fleet's state, and Celery's queues."""
