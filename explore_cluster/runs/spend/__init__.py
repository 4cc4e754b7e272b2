"""Keeping model calls within their caps: reservations, the journal and its totals.

The limiter runs in the coordinator. `reservations` also runs in whichever process calls a model.
"""
