import pytest

import goodpolicy as gp
from goodpolicy.core.spaces import Names
from goodpolicy.io.names import parse_names, split_list

LISTS = {
    "intervals": ("age (18, 40], age [40, 65)", ["age (18, 40]", "age [40, 65)"]),
    "nested": ("((0, 1), 2),{a, b}", ["((0, 1), 2)", "{a, b}"]),
    "quoted": ('"low, slow", "sad :(","say ""x"""', ["low, slow", "sad :(", 'say "x"']),
    "unopened_bracket": ("a) low, b) high", ["a) low", "b) high"]),
    "inch_marks": ('5" disk, 3" disk', ['5" disk', '3" disk']),
}


@pytest.mark.parametrize(("text", "expected"), LISTS.values(), ids=LISTS)
def test_split_list_splits_outside_brackets_and_quotes(text, expected):
    assert split_list(text) == expected


def test_split_list_rejects_unclosed_bracket():
    with pytest.raises(gp.InputError, match="unclosed bracket"):
        split_list("age (18, 40, other")


def test_parse_names_does_not_round_large_integer():
    space = Names((2**53 + 1, "007"))
    assert parse_names(space, [str(2**53 + 1), "7.0"]) == [2**53 + 1, "007"]
    with pytest.raises(gp.InputError, match="not one of"):
        parse_names(space, [str(2**53)])


def test_study_commands_accept_bracketed_names(cli):
    names = ["--states", "age (18, 40],≥65", "--actions", "dose [0, 1),dose [1, 2)"]
    settings = ["--horizon", 1, "--threshold", 0.5, "--reward-range", 0, 1, "--allow", "age (18, 40]:dose [1, 2)"]
    assert cli("study", "new", "s.db", *names, *settings).exit_code == 0
    assert "dose [1, 2)" in cli("study", "ask", "s.db").stdout
    episode = ["--states", "age (18, 40],≥65", "--actions", "dose [1, 2)", "--rewards", 1]
    assert cli("study", "tell", "s.db", "--trial", 1, *episode).stdout.startswith("Told: 1 followed")
