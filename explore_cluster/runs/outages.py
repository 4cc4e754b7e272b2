"""A test of whether the errors at the end of a track are an outage or chance."""

import math

_FEWEST_ERRORS = 3
_LEAST_LIKELY = 0.02


def ends_in_outage(last_errors: int, errors: int, results: int) -> bool:
    """Whether so many errors would seldom all come last, if they fell among the results by chance.

    `errors` includes `last_errors`, and `results` includes `errors`.
    """
    if last_errors < _FEWEST_ERRORS:
        return False
    return math.prod((errors - n) / (results - n) for n in range(last_errors)) <= _LEAST_LIKELY
