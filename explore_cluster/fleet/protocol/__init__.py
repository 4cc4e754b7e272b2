"""What crosses between processes: units, programs, messages and settings. It has no Redis."""
