"""What every kind of run shares: the coordinator, its epoch loop, spend limits and storage.

This package runs in the coordinator. Commands that only read a run use `storage` and `spend.audit`,
and runners use `spend.reservations` to ask for room under the caps.
"""
