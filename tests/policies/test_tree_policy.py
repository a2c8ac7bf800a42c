import json
import pickle

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import goodpolicy as gp
from goodpolicy.core.gym_bridge import NamedSpace
from goodpolicy.core.spaces import Names
from goodpolicy.policies.encoding import SpaceEncoding
from goodpolicy.policies.tree_nodes import Leaf, Split
from goodpolicy.serialization.policies import decode_policy, encode_policy

OBSERVATION_SPACES = [
    spaces.Box(-1, 1, (2, 2), np.float32),
    spaces.Dict({"b": spaces.Discrete(5, start=-2), "a": spaces.Tuple([spaces.Box(0, 1, ()), spaces.MultiBinary(2)])}),
    NamedSpace(Names(("mild", "it's\nbad", (1, 2)))),
]
ACTION_SPACES = [
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([2, 3], start=[1, 0]),
    NamedSpace(Names(("wait", 'say "no"', ("np.array(", 1)))),
    spaces.Dict({"dose": spaces.Box(0, 1, (2,), np.float32), "route": spaces.Discrete(2)}),
]


def sample_tree(observations, actions, rng, depth):
    if depth == 0:
        return Leaf(tuple(actions.flatten(actions.space.sample()).tolist()))
    feature = int(rng.integers(observations.size + 1))
    value = float(np.append(observations.flatten(observations.space.sample()), rng.integers(4))[feature])
    is_set = isinstance(observations.space, NamedSpace) and not feature
    children = (sample_tree(observations, actions, rng, rng.integers(depth)) for _ in range(2))
    return Split(feature, (value,) if is_set else round(value, 1), *children)


@settings(max_examples=40)
@given(st.sampled_from(OBSERVATION_SPACES), st.sampled_from(ACTION_SPACES), st.integers(0, 999), st.booleans())
def test_export_and_stored_form_take_same_actions(observation_space, action_space, seed, uses_masks):
    rng = np.random.default_rng(seed)
    observation_space.seed(seed)
    action_space.seed(seed)
    actions = SpaceEncoding(action_space)
    uses_masks &= not isinstance(action_space, spaces.Dict)
    root = sample_tree(SpaceEncoding(observation_space), actions, rng, 4)
    tree = gp.TreePolicy(observation_space, action_space, 4, root, uses_masks)
    namespace = {}
    exec(tree.to_python("decide"), namespace)
    assert "goodpolicy" not in tree.to_python()
    copies = decode_policy(json.loads(json.dumps(encode_policy(tree)))), pickle.loads(pickle.dumps(tree))
    assert all(copy == tree and str(copy) == str(tree) for copy in copies)
    for step in [0, 1, 2, 3] * 5:
        observation = observation_space.sample()
        masks = tuple(rng.permutation([1, 0, 1][: int(size)]) for size in actions.value_counts.clip(max=3))
        info = {"action_mask": masks if len(masks) > 1 else masks[0]} if uses_masks else {}
        expected = actions.flatten(namespace["decide"](observation, step, **info))
        assert np.array_equal(actions.flatten(tree(observation, step, info)), expected)


def test_export_compares_float32_as_certified():
    tree = gp.TreePolicy(spaces.Box(0, 1), spaces.Discrete(2), 1, Split(0, 0.1, Leaf((0.0,)), Leaf((1.0,))))
    namespace = {}
    exec(tree.to_python(), namespace)
    observation = np.array([0.1], np.float32)  # Slightly above 0.1.
    assert namespace["select_action"](observation) == tree(observation, 0) == 1


def test_tree_prints_and_plots_in_users_names():
    root = Split(1, 4.5, Leaf((0.0,)), Split(2, 1.0, Leaf((1.0,)), Leaf((0.0,))))
    names = ["age", "cost in $ (or $$)"], ["drug", "therapy"]
    tree = gp.TreePolicy(spaces.Box(0, 99, (2,)), spaces.Discrete(2), 3, root, False, *names)
    assert str(tree) == "if cost in $ (or $$) <= 4.5:\n    drug\nelif step <= 1:\n    therapy\nelse:\n    drug"
    figure = tree.plot()
    figure.canvas.draw()
    assert {"step <= 1", "therapy"} <= {text.get_text() for text in figure.axes[0].texts}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"max_leaves": 0}, "max_leaves"),
        ({"max_leaves": 65}, "limit is 64"),
        ({"feature_names": "angle"}, "list of names"),
        ({"feature_names": ["angle"]}, "has 4 numbers"),
        ({"action_names": ["left"]}, "one name for each action"),
    ],
)
def test_invalid_tree_family_is_rejected(arguments, message):
    with pytest.raises(gp.InputError, match=message):
        gp.find("CartPole-v1", policies=gp.DecisionTree(**arguments), threshold=475, return_range=(0, 500))
