import pytest

from explore_cluster.models.reasoning import answer_in

EDIT = "<<<<<<< SEARCH\nx = 1\n=======\nx = 2\n>>>>>>> REPLACE\n"
ANSWERS = [
    "It's done.",
    "    indented\n",
    EDIT,
    EDIT.replace("x = 2", "</think>"),
    "```python\nx = 1  # </think>\n```\n",
    "````\n```\n<think>\n```\n</think>\n````",
    "<python>\nwait()  # </think>\n</python>",
    "Split at `</think>`.",
    "Drop the </think> tag.",
    "Write <think>a draft</think> first.",
    '{"a": "say \\"x\\"</think>", "b": 1}',
    "text.split('</think>')[-1]",
    "<score>3</score>\n<reasoning>Short.</reasoning>",
]


@pytest.mark.parametrize(
    "reasoning",
    [
        "",
        f"<think>\n{EDIT}</think>\n\n",
        f"One idea:\n{EDIT}No.\n</think>\n",
        "It's <python>draft()</python>, isn't it?</think>\r\n",
        "\n<think>It ends at `</think>`. <python>draft()</python></think>\n",
        "<think>a</think><think>b</think>\n",
        "a\n</think>\nb\n</think>\n",
        "<thinking>a</thinking>\n",
        "<thought>a</thought>\n",
        "[THINK]a[/THINK]\n",
        "a</seed:think>\n",
        "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>final<|message|>\n",
    ],
)
def test_reasoning_is_dropped_and_the_answer_is_kept_whole(reasoning):
    assert [answer_in(reasoning + each) for each in ANSWERS] == ANSWERS


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (f"<think>{EDIT}", ""),
        ("<think>\n```\nleft open</think>\n```\nx\n```", "```\nx\n```"),
        ("```python\nleft open\n</think>\n```python\nx\n```", "```python\nx\n```"),
        (f"<<<<<<< SEARCH\nleft open\n</think>\n{EDIT}", EDIT),
        ("Use <python> here.</think><python>x</python>", "<python>x</python>"),
        ("It's so.</think>It's not.", "It's not."),
        ("The <think> tag is open, so I draft.\n</think>\nYes.", "Yes."),
        ("Find the </think> tag, then draft.\n</think>\nYes.", "Yes."),
        ("Sure.\n<think>a</think>\nYes.", "Sure.\nYes."),
        ("<think>so </think> yes", "yes"),
    ],
)
def test_untidy_reasoning_never_reaches_the_answer(text, answer):
    assert answer_in(text) == answer
