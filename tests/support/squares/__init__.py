"""A whole kind of run, as small as one can be. A test copies this folder into `kinds/`."""
