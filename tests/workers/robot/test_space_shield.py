"""The shield of a Gymnasium action space."""

import numpy as np
import pytest
from gymnasium import spaces

from explore_workers.robot.drivers.gymnasium.shield import SpaceShield
from explore_workers.robot.errors import ShieldRejected

BOX, CHOICE = spaces.Box(-1, 1, (2,)), spaces.Discrete(3)
NAMED, PAIR = spaces.Dict({"arm": BOX, "mode": CHOICE}), spaces.Tuple((BOX, CHOICE))


def in_range(space, given):
    shield = SpaceShield(space)
    return [shield.check(action)[1] for action in shield.split(given)]


@pytest.mark.parametrize(
    ("space", "given", "expected"),
    [
        (BOX, [0, 1], [True]),
        (BOX, np.array([[0, 1], [0, 1.5]]), [True, False]),
        (CHOICE, 2, [True]),
        (CHOICE, [0, 3], [True, False]),
        (spaces.MultiBinary(2), [True, False], [True]),
        (NAMED, {"arm": [0, 2], "mode": 0}, [False]),
        (PAIR, [([0, 0], 1), ([0, 0], 7)], [True, False]),
    ],
)
def test_an_action_or_a_chunk_passes_even_out_of_range(space, given, expected):
    assert in_range(space, given) == expected


@pytest.mark.parametrize(
    ("space", "given", "message"),
    [
        (BOX, [0, 0, 0], r"shape \(3,\), not \(2,\)"),
        (BOX, np.zeros((1, 4, 2)), r"shape \(1, 4, 2\)"),
        (BOX, [[0, 0], [0]], "not an array of numbers"),
        (BOX, "up", "not an array of numbers"),
        (spaces.Box(-np.inf, np.inf, (2,)), [0, np.inf], "inf at index 1"),
        (CHOICE, 0.5, "must be whole"),
        (NAMED, {"arm": [0, 0]}, "a dict of arm, mode"),
        (NAMED, {"arm": [0, np.nan], "mode": 0}, "action's arm has nan"),
        (PAIR, ([0, 0],), "a tuple of 2 parts"),
    ],
)
def test_a_wrong_form_or_a_number_that_is_not_finite_is_refused(space, given, message):
    with pytest.raises(ShieldRejected, match=message):
        in_range(space, given)


def test_an_action_passes_as_the_very_array_that_the_policy_gave():
    action = np.array([0.1, 7.0])
    assert SpaceShield(BOX).check(action)[0] is action
