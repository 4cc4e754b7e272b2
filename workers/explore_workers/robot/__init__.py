"""Robots. A server owns the driver, and moves it only by commands that the shield has passed.

Three processes take part. `server` (for a simulator) or `physical` (for hardware) runs in the
robot's server, with `drivers`, `shield` and `kinematics`. `control`, `episode` and `exploring` run
in a runner. `client` and `session` run in the sandbox's kernel.

    runner ── control.Control ──► server: shield, outcome, driver ◄── client.Robot ── kernel

Units are radians, metres and seconds. Orientations are quaternions (w, x, y, z). A *command*, like
a *pose*, is one flat list: for each arm its joints, then its gripper from 0 (closed) to 1 (open).
`values` has what calls return, and `errors` what they raise.

In the runner, keep one `Control` for as long as the handler lives:

    control = Control.simulator("metaworld", {"max_steps": 500})
    episode = control.reset("reach-v3", seed=0, privileges=["expert"])   # .instruction, .profile
    token = control.claim_outcome()          # once an episode
    connection = control.connect_kernel()    # a socket for the kernel; or `attach` one of yours
    ...
    outcome = control.outcome(token)         # ends the episode; .success, .steps, and more

It can also `snapshot()` a simulator to bytes and `restore()` it, which begins a new episode, and it
has every call of the kernel's. If `outcome` raises `RobotFault`, the episode has no score.

A unit for a physical robot has `address_of(name)` as both its queue and its key, and
works inside `with Control.physical(name, attempt.fence) as control`. There, entering, `reset` and
`outcome` may wait for a person without limit, so count an episode's time between the last two.
`RobotStopped` is a fault: return a retryable outcome, and the unit waits for `robot arm`.

In the kernel, with only the standard library and numpy:

    robot = Robot(connection)
    state = robot.state()                    # call it first in each episode
    hand = state.arms["arm"].hand            # .position, .orientation
    joints = robot.ik([0, 0.6, 0.1], hand.orientation, max_step=0.1).joints
    state = robot.tick([*joints, 1.0])       # one control period, or `ShieldRejected`
    state = robot.tick(state.target)         # a hold, which keeps its grip
    image = robot.observe(depth=True)["front"]

A call that an exception interrupts closes its connection, so keep timers away from these calls.

`scene`, `expert`, `segment` and `rollout` read a simulator's own state. The kernel may use those
that the episode's `privileges` name, and the outcome lists the ones that it did use.
"""
