import numpy as np
import pandas as pd
import pytest

import goodpolicy as gp

from table_samples import read_returns, write_text

MONITOR = '#{"t_start": 1.5}\nr,l,t,score,is_success\n22.0,22,0.1,3,True\n500.0,500,0.9,4,False\n'
VALID = {
    "monitor": ('#{"t_start": 1.5, "env_id": "CartPole-v1"}\nr,l,t\n22.0,22,0.1\n500.0,500,0.9\n', {}, [22, 500]),
    "monitor_with_score": (MONITOR, {}, [22, 500]),
    "monitor_score_column": (MONITOR, {"column": "score"}, [3, 4]),
    "monitor_boolean_column": (MONITOR, {"column": "is_success"}, [1, 0]),
    "no_header": ("1.5\n2\n", {}, [1.5, 2]),
    "unknown_heading": ("anything\n1.5\n-2e3\n", {}, [1.5, -2000]),
    "zero_below_heading": ("episode value\n0\n1\n", {}, [0, 1]),
    "unit_and_decimal_comma": ("Return (points)\n1,5\n2,250\n", {}, [1.5, 2.25]),
    "point_groups": ("n;return\n1;1.234,5\n2;2.000\n", {}, [1234.5, 2000]),
    "comma_groups": ('n,return\n1,"1,234.5"\n2,"2,000"\n', {}, [1234.5, 2000]),
    "percent": ("return\n50%\n−1\n", {"return_range": (-1, 1)}, [0.5, -1]),
    "trailing_blank_lines": ("return\n1\n2\n\n \n", {}, [1, 2]),
    "doubled_carriage_return": ("return\r\r\n1\r\r\n2\r\r\n", {}, [1, 2]),
    "cost_with_minimize": ("cost\n1\n2\n", {"minimize": True}, [1, 2]),
    "negated_cost": ("negative cost\n-1\n-2\n", {}, [-1, -2]),
    "explicit_counter": ("episode_length\n1\n2\n", {"column": "episode_length"}, [1, 2]),
    "episode_lengths": ("episode,steps,reward\n1,1,5\n2,2,6\n3,3,7\n", {}, [5, 6, 7]),
    "ids_repeat_across_seeds": ("seed,episode,reward\n0,1,5\n0,2,6\n1,1,7\n", {}, [5, 6, 7]),
    "flag_column": ("success,reward\n0,5\n1,6\n0,7\n", {}, [5, 6, 7]),
    "text_labels": ("name,return\nMax Meier,5\nAda,6\n", {}, [5, 6]),
}
INVALID = {
    "empty": ("", "empty"),
    "header_only": ("return\n", "no rows"),
    "counter": ("episode\n1\n2\n", "no header row"),
    **{
        heading: (f"{heading}\n1\n2\n", "counter or a statistic")
        for heading in ("episode_length", "EpLen", "total_timesteps", "Episode no.", "ep_rew_mean", "reward (avg)")
    },
    "pandas_heading": ("0\n1.5\n2.0\n", "row 1.*heading that pandas gives"),
    "pandas_heading_above_integers": ("0\n1\n1\n", "row 1.*heading that pandas gives"),
    "nan": ("return\n1\nNaN\n", "row 3, column return"),
    "quoted_missing_value": ('return\n1\n""\n', "row 3.*empty"),
    "unquoted_missing_value": ("return\n1\n\n2\n", "row 3.*empty"),
    "text": ("return\n1\n\nhigh\n", "row 4.*not a number"),
    "out_of_range": ("return\n1\n1e9\n", "row 3.*outside"),
    "ambiguous_comma": ("return\n1,234\n", "row 2.*decimals or thousands"),
    "ambiguous_point": ("n;return\n1;1.234\n", "row 2.*decimals or thousands"),
    "ambiguous_percent": ("return\n95%\n", "row 2.*0.95 or 95"),
    "extra_cell": ("n,return\n1,2,5\n", "row 2.*more cells"),
    "two_numbers": ("1,5\n2,5\n", "row 1.*two numbers"),
    **{
        f"summary_{label}": (f"n,return\n1,2\n{label},2\n", "row 3.*summary")
        for label in ("Total", "Avg", "Std", "Mittelwert", "")
    },
    "summary_below_names": ("name,return\na,2\nStd. dev.,2\n", "row 3.*summary"),
    "summary_label_on_right": ("return,note\n2,\n2,Average:\n", "row 3.*summary"),
    "unclosed_quote": ('return,note\n1,"open\n2,x\n', "row 3.*quotes"),
    "stray_quote": ('return,note\n1,"open\n2,x\n3,"y"\n', "row 4.*quotes"),
    "two_candidates": ("score,return\n1,2\n", "both"),
    "action_column": ("step,action,reward\n0,a,1\n", "look like steps"),
    "episode_and_step": ("episode,step,reward\n1,0,1\n1,1,1\n", "row 3.*look like steps"),
    "interleaved_episodes": ("ep_id,reward\na,1\nb,1\na,1\n", "row 4.*look like steps"),
    "step_index": ("timestep,reward\n0,1\n1,1\n", "look like steps"),
    "restarting_counter": ("game,move,reward\na,1,0\na,2,0\na,3,1\nb,1,0\n", "look like steps"),
    "done_flag": ("reward,done\n1,False\n1,True\n", "look like steps"),
    "observation_column": ("obs,reward\n7,1\n3,1\n", "look like steps"),
    **{heading: (f"{heading}\n1\n2\n", "--minimize") for heading in ("cost", "Cost (EUR)", "total_cost", "loss")},
}


@pytest.mark.parametrize(("text", "options", "expected"), VALID.values(), ids=VALID)
def test_read_returns_parses_valid_file(text, options, expected, tmp_path):
    assert read_returns(write_text(tmp_path, text), **options) == expected


@pytest.mark.parametrize(("text", "message"), INVALID.values(), ids=INVALID)
def test_read_returns_rejects_invalid_or_ambiguous_file(text, message, tmp_path):
    with pytest.raises(gp.InputError, match=message):
        read_returns(write_text(tmp_path, text))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("cost,n\n1,1\n", {"column": "cost"}, "--minimize"),
        ("episode,reward\n1,1\n1,1\n", {"column": "reward"}, "look like steps"),
        ("r,l,t,cost\n1,1,0.5,3\n", {"minimize": True}, "both 'r' and 'cost'"),
    ],
    ids=["explicit_cost", "explicit_step_reward", "monitor_with_cost"],
)
def test_read_returns_rejects_conflicting_option(text, options, message, tmp_path):
    with pytest.raises(gp.InputError, match=message):
        read_returns(write_text(tmp_path, text), **options)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame({"return": [1, np.nan, 1]}), "row 2.*empty"),
        (pd.DataFrame({"return": [1, 1, None]}, dtype="Int64"), "row 3.*empty"),
        (pd.DataFrame({"r": [1, np.nan], "l": [5, np.nan]}), "row 2.*empty"),
        (pd.DataFrame({"return": [1, 3, 2]}, index=[0, 1, "mean"]), "row 3.*summary"),
        (pd.DataFrame({"episode": [1, 1], "reward": [1, 1]}).set_index("episode"), "look like steps"),
    ],
    ids=["nan", "trailing_na", "all_columns_nan", "summary_in_index", "episode_in_index"],
)
def test_read_returns_rejects_invalid_data_frame(frame, message):
    with pytest.raises(gp.InputError, match=message):
        read_returns(frame)


def test_read_returns_accepts_concatenated_data_frames():
    assert read_returns(pd.concat([pd.DataFrame({"reward": [5, 6, 7]})] * 2)) == [5, 6, 7] * 2


@pytest.mark.parametrize(
    ("text", "expected"),
    [("Lauf;Ertrag\n1;2\n", "no column return. Its header row seems to be: Lauf.*Ertrag"), ("\n", "is empty")],
)
def test_missing_heading_error_lists_present_headings(text, expected, tmp_path):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(gp.InputError, match=expected):
        gp.check_returns(tmp_path / "table.csv", threshold=1, return_range=(0, 5))
