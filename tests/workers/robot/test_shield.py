import math

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from explore_workers.robot.shield import ArmShield
from explore_workers.robot.values import Arm, Box, Profile

JOINTS = 4
WIDTH = JOINTS + 1
LIMIT, REACH = 2.0, 1.0
FREE_JOINT = 3


def locate(arm, joints):
    """A gantry: three joints each move the hand along an axis, and the fourth only turns it."""
    return list(joints[:3])


def shield_for(arms, locate=locate):
    def arm(name):
        names = [f"{name}_j{index}" for index in range(JOINTS)]
        limits, box = Box([-LIMIT] * JOINTS, [LIMIT] * JOINTS), Box([-REACH] * 3, [REACH] * 3)
        return Arm(name, names, limits, box)

    return ArmShield(Profile("gantry", [arm(n) for n in ("left", "right")[:arms]], 50, 99), locate)


def numbers(low, high):
    return st.floats(low, high, allow_subnormal=False)


def poses(arms, extent=0.5):
    one = st.tuples(*[numbers(-extent, extent)] * JOINTS, numbers(0, 1))
    return st.tuples(*[one] * arms).map(lambda parts: [n for part in parts for n in part])


def moved(pose, index, to):
    return [to if at == index else number for at, number in enumerate(pose)]


def joint_of(data, arms, joints=range(JOINTS)):
    return data.draw(st.integers(0, arms - 1)) * WIDTH + data.draw(st.sampled_from(joints))


signs = st.sampled_from([-1, 1])
pytestmark = pytest.mark.parametrize("arms", [1, 2])


@given(data=st.data())
def test_no_command_is_altered_whether_it_passes_or_not(arms, data):
    pose = data.draw(poses(arms))
    command = data.draw(st.one_of(st.just(pose.copy()), poses(arms, 3), st.lists(st.floats())))
    before = repr((command, pose))

    verdict = shield_for(arms).check(command, pose)

    assert repr((command, pose)) == before
    assert verdict is None or set(vars(verdict)) == {"rule", "detail"}


@given(data=st.data(), length=st.integers(0, 15))
def test_a_command_of_the_wrong_length_is_refused(arms, data, length):
    assume(length != arms * WIDTH)
    rejection = shield_for(arms).check([0.0] * length, data.draw(poses(arms)))
    assert str(rejection) == f"shape: the command has {length} numbers, not {arms * WIDTH}"


@given(data=st.data(), bad=st.sampled_from([math.nan, math.inf, -math.inf]))
def test_a_number_that_is_not_finite_is_refused_in_a_command_or_a_pose(arms, data, bad):
    pose = data.draw(poses(arms))
    spoilt = moved(pose, joint_of(data, arms, range(WIDTH)), bad)
    assert shield_for(arms).check(spoilt, pose).rule == "shape"
    assert shield_for(arms).check(pose, spoilt).rule == "shape"


@given(data=st.data(), sign=signs, excess=numbers(0.0011, 1e9))
def test_a_joint_may_pass_its_limit_only_by_the_tolerance(arms, data, sign, excess):
    index = joint_of(data, arms, [FREE_JOINT])
    pose = moved(data.draw(poses(arms)), index, sign * LIMIT)
    shield = shield_for(arms)

    assert shield.check(moved(pose, index, sign * (LIMIT + 0.0009)), pose) is None
    rejection = shield.check(moved(pose, index, sign * (LIMIT + excess)), pose)
    assert rejection.rule == "joint_limit"
    assert f"_j3 would be {sign * (LIMIT + excess):.4f}, outside -2 to 2" in rejection.detail


@given(data=st.data(), opening=numbers(1.002, 100) | numbers(-100, -0.002))
def test_a_gripper_stays_between_closed_and_open(arms, data, opening):
    pose = data.draw(poses(arms))
    command = moved(pose, joint_of(data, arms, [JOINTS]), opening)
    assert shield_for(arms).check(command, pose).rule == "joint_limit"


@given(data=st.data(), sign=signs, excess=numbers(1e-6, 0.9))
def test_a_hand_may_not_leave_the_workspace(arms, data, sign, excess):
    index = joint_of(data, arms, range(3))
    pose = moved(data.draw(poses(arms)), index, sign * REACH)
    command = moved(pose, index, sign * (REACH + excess))
    assert shield_for(arms).check(command, pose).rule == "workspace"
    assert (shield_for(arms, None).check(command, pose) is None) == (REACH + excess - REACH <= 0.3)


@given(data=st.data(), sign=signs, leap=numbers(0.301, 1.4), remembered=st.booleans())
def test_a_joint_may_not_leap_from_both_references(arms, data, sign, leap, remembered):
    pose, index, shield = data.draw(poses(arms)), joint_of(data, arms, [3]), shield_for(arms)
    if remembered:
        shield.check(pose, pose)
    rejection = shield.check(moved(pose, index, pose[index] + sign * leap), pose)
    assert rejection.rule == "step"
    assert ("from the last target" in rejection.detail) == remembered


@given(data=st.data(), leap=numbers(0.145, 0.299))
def test_a_hand_may_not_leap_though_each_joint_moves_little(arms, data, leap):
    pose, first = data.draw(poses(arms)), joint_of(data, arms, [0])
    command = [n + leap * (first <= at < first + 3) for at, n in enumerate(pose)]
    assert "the hand would move" in shield_for(arms).check(command, pose).detail


@given(data=st.data(), lag=numbers(0, 0.2))
def test_smooth_motion_passes_however_far_the_arm_lags(arms, data, lag):
    pose, end = data.draw(poses(arms, 0.99)), data.draw(poses(arms, 0.99))
    start, shield = pose, shield_for(arms)
    for step in range(1, 21):
        command = [a + (b - a) * step / 20 for a, b in zip(start, end, strict=True)]
        assert shield.check(command, pose) is None
        pose = [now + lag * (to - now) for now, to in zip(pose, command, strict=True)]
    assert shield.check(pose, pose) is None


@given(data=st.data())
def test_a_hold_passes_wherever_the_arm_is(arms, data):
    shield, pose = shield_for(arms), data.draw(poses(arms, 10))
    shield.reset(data.draw(st.none() | poses(arms)))
    assert shield.check(pose, pose) is None


@given(data=st.data(), sign=signs, excess=numbers(0.01, 2))
def test_an_arm_out_of_bounds_may_retreat_but_go_no_further(arms, data, sign, excess):
    index, shield = joint_of(data, arms), shield_for(arms)
    bound = LIMIT if index % WIDTH == FREE_JOINT else REACH
    pose = moved(data.draw(poses(arms)), index, sign * (bound + excess))
    while abs(pose[index]) > bound + 0.002:
        assert shield.check(moved(pose, index, pose[index] + sign * 0.001), pose) is not None
        nearer = moved(pose, index, pose[index] - sign * 0.1)
        assert shield.check(nearer, pose) is None
        pose = nearer


def test_only_a_command_that_passed_is_a_reference_and_reset_forgets_it(arms):
    shield, pose, index = shield_for(arms), [0.0] * (arms * WIDTH), arms * WIDTH - 2

    def passes(to):
        return shield.check(moved(pose, index, to), pose) is None

    assert [passes(0.4), passes(0.5), passes(0.25), passes(0.5)] == [False, False, True, True]
    shield.reset()
    assert not passes(0.5)


def test_each_arm_has_its_own_choice_of_reference(arms):
    shield, pose = shield_for(arms), [0.0] * (arms * WIDTH)
    shield.reset([0, 0, 0, 1.0, 0] * arms)
    assert shield.check([0, 0, 0, 1.1, 0, 0, 0, 0, 0.1, 0][: arms * WIDTH], pose) is None


def test_bounds_are_named_before_a_leap_of_any_arm(arms):
    command = moved([0.9] * (arms * WIDTH), arms * WIDTH - 2, 5)
    assert shield_for(arms).check(command, [0.0] * (arms * WIDTH)).rule == "joint_limit"
