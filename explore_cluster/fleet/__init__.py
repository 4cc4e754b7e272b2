"""Units, grants and leases, and the processes that carry them out. Each process has a folder.

    coordinator or operator (client/) ── Redis (store/) ── worker (node/)
        ── Celery (consumer.py) ── slot (slot/) ── keeper ── runner (runner/)

protocol/ has what passes between them, and local/ starts all of them on one machine.
"""
