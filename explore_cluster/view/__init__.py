"""The viewer: read-only pages of the runs under a folder, and of their fleet.

It knows no kind of run. Each kind's `Reader` gives the report, and its `Contents` the lists.
"""
