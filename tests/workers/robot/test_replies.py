import pytest

from explore_workers.robot.episode.replies import read_tag, single_action


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("So.\n<python>\n  a = 1\n  b = 2\n</python>", ("python", "a = 1\nb = 2")),
        ("<python>\n```python\nwait()\n```\n</python>", ("python", "wait()")),
        ("<python>wait()</python><finish>done</finish>", ("python", "wait()")),
        ("I will <finish> later. <python>wait()</python>", ("python", "wait()")),
        ("<verify>it is up</verify>", ("verify", "it is up")),
        ("<python>print('</python>'); wait()</python>", ("python", "print('</python>'); wait()")),
        ("<python>a()  # to </python>\nb()\n</python>", ("python", "a()  # to </python>\nb()")),
        ('<python>"""\n</python>\n"""\nb()</python>', ("python", '"""\n</python>\n"""\nb()')),
        ("<python>a()  # go</python>\n<python>b()</python>", ("python", "a()  # go")),
        ("I use <python> tags: <python>wait()</python>", ("python", "wait()")),
        ("I <finish> last. <python>wait()</python><finish>x</finish>", ("python", "wait()")),
        ("<finish/>", ("finish", "")),
        ("Then <finish>. <python>move([0, 0", (None, "")),
        ("```python\nwait()\n```", (None, "")),
    ],
)
def test_a_turn_acts_on_the_first_whole_tag(reply, expected):
    assert read_tag(reply) == expected


@pytest.mark.parametrize(
    "code",
    ["move(f())", "move(); move()", "print(1)", "move(*[1])", "np.move()", "move(a=x)", "(" * 999],
)
def test_a_single_action_is_one_call_of_a_skill_with_literals(code):
    assert single_action("move([0, -1.5], speed=1)  # left", ["move"])
    assert single_action(code, ["move"]) is None
