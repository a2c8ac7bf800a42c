import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector.utils import concatenate, create_empty_array
from hypothesis import given, settings
from hypothesis import strategies as st

from goodpolicy.errors import InputError
from goodpolicy.policies.encoding import MAX_MAGNITUDE, ActionEncoding, ObservationEncoding, SpaceEncoding

SHAPES = st.sampled_from([(), (1,), (3,), (2, 2)])
LEAF_SPACES = st.one_of(
    st.builds(spaces.Discrete, st.integers(1, 300), start=st.integers(-3, 3)),
    st.builds(spaces.MultiBinary, st.sampled_from([1, 3, [2, 2]])),
    st.builds(
        lambda count, start: spaces.MultiDiscrete([count, 4], start=[start, 0]), st.integers(1, 999), st.integers(-2, 2)
    ),
    st.builds(
        spaces.Box,
        st.sampled_from([-np.inf, -0.1]),
        st.sampled_from([0.7, np.inf]),
        SHAPES,
        st.sampled_from([np.float32, np.float64]),
    ),
    st.builds(spaces.Box, st.just(0), st.sampled_from([1, 255]), SHAPES, st.sampled_from([np.uint8, np.int64])),
    st.builds(spaces.Box, st.just(-np.inf), st.just(np.inf), SHAPES, st.sampled_from([np.int32, np.int64])),
)
SPACES = st.recursive(
    LEAF_SPACES,
    lambda children: (
        st.lists(children, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("abc"), children, min_size=1).map(spaces.Dict)
    ),
    max_leaves=4,
)
QUICK = settings(max_examples=60, deadline=None, derandomize=True)


@QUICK
@given(SPACES)
def test_unflatten_inverts_flatten(space):
    space.seed(0)
    encoding = SpaceEncoding(space)
    element = space.sample()
    vector = encoding.flatten(element)
    restored = encoding.unflatten(vector)
    assert vector.shape == (encoding.size,)
    assert data_equivalence(spaces.flatten(space, restored), spaces.flatten(space, element), exact=True)


@QUICK
@given(SPACES)
def test_flatten_all_matches_flatten(space):
    space.seed(0)
    encoding = SpaceEncoding(space)
    elements = [space.sample() for _ in range(3)]
    np.testing.assert_array_equal(encoding.flatten_all(elements), list(map(encoding.flatten, elements)), strict=True)


@pytest.mark.parametrize(
    ("element", "message"), [([1, 2, 3], "does not fit"), (["1", "2"], "does not fit"), ([0, np.nan], "NaN")]
)
def test_flatten_all_rejects_invalid_element(element, message):
    with pytest.raises(InputError, match=message):
        SpaceEncoding(spaces.Box(0, 5, (2,))).flatten_all([[0, 1], element])


@QUICK
@given(SPACES)
def test_flatten_batch_matches_flatten(space):
    space.seed(0)
    encoding = SpaceEncoding(space)
    elements = [space.sample() for _ in range(3)]
    batch = concatenate(space, elements, create_empty_array(space, 3))
    assert encoding.is_batch(batch)
    assert not encoding.is_batch(elements[0])
    np.testing.assert_array_equal(encoding.flatten_batch(batch), [encoding.flatten(element) for element in elements])


@QUICK
@given(SPACES, st.sampled_from([1.0, 1e3, 1e300]))
def test_decoded_action_is_in_space(space, scale):
    encoding = ActionEncoding(space)
    outputs = scale * np.random.default_rng(0).normal(size=encoding.output_count)
    assert space.contains(encoding.unflatten(encoding.decode_outputs(outputs)))


def test_dict_layout_ignores_insertion_order():
    space = spaces.Dict([("b", spaces.Discrete(3, start=1)), ("a", spaces.Discrete(20))])
    encoding = ObservationEncoding(space)
    assert encoding.compute_features(encoding.flatten({"b": 2, "a": 7})).tolist() == [7, 2, 0, 1, 0]


def test_flatten_replaces_non_finite_values():
    encoding = SpaceEncoding(spaces.Box(-np.inf, np.inf, (3,)))
    assert encoding.flatten(np.array([0, -np.inf, 1.0])).tolist() == [0, -MAX_MAGNITUDE, 1]
    with pytest.raises(InputError, match=r"Component 1 .* is NaN"):
        encoding.flatten([0, np.nan, 1])


@pytest.mark.parametrize("space", [spaces.Text(3), spaces.Sequence(spaces.Discrete(2)), spaces.Dict()], ids=str)
def test_unsupported_space_is_rejected(space):
    with pytest.raises(InputError, match="components"):
        SpaceEncoding(space)
