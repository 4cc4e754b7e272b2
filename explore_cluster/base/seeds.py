"""Seeds that depend only on an experiment's own seed and a place in its run."""

import hashlib
import json


def derived_seed(*parts: int | str) -> int:
    """32 bits, which every library takes as a seed."""
    listed = ", ".join([json.dumps(part) if isinstance(part, str) else str(part) for part in parts])
    return int.from_bytes(hashlib.sha256(f"[{listed}]".encode()).digest()[:4])
