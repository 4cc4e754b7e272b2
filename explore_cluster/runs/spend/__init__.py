"""Keeping model calls within their caps: reservations, the journal and its totals."""
