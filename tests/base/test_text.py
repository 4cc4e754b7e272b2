import pytest

from explore_cluster.base.text import duration, number, printable, shortened, spreadsheet_cell


@pytest.mark.parametrize("text", ["=SUM(A1)", "+1", "-1", "@x", " =1", "\n=1", "\tx", "\rx"])
def test_text_that_a_spreadsheet_would_run_gets_an_apostrophe(text):
    assert spreadsheet_cell(text) == "'" + text


def test_other_cells_keep_their_value():
    cells = map(spreadsheet_cell, ["a=b", -1.5, None, True, ["=漢"]])
    assert list(cells) == ["a=b", "-1.5", "", "true", '["=漢"]']


def test_control_characters_are_spelt_out():
    assert printable("\x1b[2J\u202e漢\n") == r"\x1b[2J\u202e漢\n"


def test_a_long_name_keeps_both_its_ends():
    assert shortened("scenario-of-the-kitchen-17", 12) == "scenar…en-17"
    assert shortened("short", 12) == "short"


def test_figures_are_rounded_for_people():
    values = [0, 2.0, 0.123456, 999.99, -12345.6, 1e300]
    assert [*map(number, values)] == ["0", "2", "0.1235", "1,000", "-12,346", "1e+300"]
    minutes = [0.0001, 0.05, 0.9999, 90]
    assert [*map(duration, minutes)] == ["6 ms", "3.0 s", "1 min 00 s", "1 h 30 min"]
