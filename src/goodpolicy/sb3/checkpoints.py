"""Loading, copying and saving of Stable-Baselines3 models, with their observation statistics."""

import copy
import hashlib
import io
import json
import pickle
import zipfile
from pathlib import Path
from typing import Any, Literal

from goodpolicy.core.imports import import_object
from goodpolicy.core.sb3_bridge import is_sb3_instance
from goodpolicy.errors import InputError
from goodpolicy.io.writing import FilePath
from goodpolicy.policies.copying import PolicyTemplate
from goodpolicy.policies.model_spaces import matches_statistics
from goodpolicy.policies.normalization import TrainingInput, declare_raw_training, infer_training_input
from goodpolicy.policies.provenance import register_source_files
from goodpolicy.rollouts.seeding import preserve_global_generators

MODEL_FILE_NAME = "certified_model.zip"
STATISTICS_FILE_NAME = "certified_vecnormalize.pkl"

# A checkpoint does not name its algorithm. The first entry whose policy module and attribute it has applies.
_ALGORITHMS = (
    ("sb3_contrib.common.maskable", "", "sb3_contrib:MaskablePPO"),
    ("sb3_contrib.common.recurrent", "", "sb3_contrib:RecurrentPPO"),
    ("sb3_contrib.qrdqn", "", "sb3_contrib:QRDQN"),
    ("sb3_contrib.crossq", "", "sb3_contrib:CrossQ"),
    ("", "top_quantiles_to_drop_per_net", "sb3_contrib:TQC"),
    ("", "n_delta", "sb3_contrib:ARS"),
    ("", "cg_max_steps", "sb3_contrib:TRPO"),
    ("", "clip_range", "stable_baselines3:PPO"),
    ("", "gae_lambda", "stable_baselines3:A2C"),
    ("", "exploration_fraction", "stable_baselines3:DQN"),
    ("", "target_entropy", "stable_baselines3:SAC"),
    ("", "policy_delay", "stable_baselines3:TD3"),  # Also DDPG, which is a special case of it.
)
_TRAINING_ATTRIBUTES = frozenset({"env", "_logger", "replay_buffer", "rollout_buffer"})


def load_checkpoint(path: FilePath, vec_normalize: FilePath | Literal[False] | None = None) -> Any:
    """Load a model of Stable-Baselines3 or sb3-contrib on the CPU. Results record the SHA-256 of its files.

    Both files are unpickled, which can run any code. Load only files that you trust.

    Args:
        path: The file that `model.save` wrote. No other path is tried.
        vec_normalize: The file that `VecNormalize.save` wrote, if the model was trained with one. False declares
            that it was trained on raw observations, which an off-policy checkpoint does not always show.

    Returns:
        The model, for prediction only.
    """
    contents = {
        Path(each): _read_file(each) for each in (path, vec_normalize) if each is not None and each is not False
    }
    reference = _identify_algorithm(contents[Path(path)], path)
    try:
        algorithm = import_object(reference)
    except InputError as error:
        raise InputError(f"{path} needs the extra [sb3]: pip install 'goodpolicy[sb3]'. {error}") from None
    # A replay buffer would be allocated at its full size, and hindsight replay would need an environment.
    replacements: dict[str, Any] = {"buffer_size": 1, "replay_buffer_class": None, "replay_buffer_kwargs": {}}
    try:
        with preserve_global_generators():  # Loading reseeds them with the training seed.
            model = algorithm.load(io.BytesIO(contents[Path(path)]), device="cpu", custom_objects=replacements)
    except Exception as error:  # Unpickling runs the checkpoint's code.
        raise InputError(
            f"Cannot load {path} as {algorithm.__name__}: {type(error).__name__}: {error}. "
            "Load it in your own module, and name the model as module:name."
        ) from error
    if vec_normalize is False:
        if infer_training_input(model) is TrainingInput.NORMALIZED:
            raise InputError(f"{path} was trained under VecNormalize. Pass the file from VecNormalize.save with it.")
        declare_raw_training(model)
    elif vec_normalize is not None:
        normalizer = _unpickle_statistics(contents[Path(vec_normalize)], vec_normalize)
        if not matches_statistics(model.observation_space, normalizer.observation_space, allows_stacking=True):
            raise InputError(
                f"{vec_normalize} has the observation space {normalizer.observation_space}, but {path} has "
                f"{model.observation_space}. Pass the statistics that were saved with this model."
            )
        _attach_statistics(model, normalizer)
    _register_contents(model, contents)
    return model


def create_model_snapshot(model: Any) -> Any:
    """Copy `model` with its `VecNormalize` statistics, but without its environment and its buffers."""
    attributes = {name: None if name in _TRAINING_ATTRIBUTES else value for name, value in vars(model).items()}
    snapshot = copy.copy(model)
    vars(snapshot).update(PolicyTemplate(attributes, share_weights=False).create_copy(0))
    if (normalizer := snapshot.get_vec_normalize_env()) is not None:
        _attach_statistics(snapshot, normalizer)
    elif infer_training_input(model) is TrainingInput.RAW:  # The evidence may be the omitted environment.
        declare_raw_training(snapshot)
    return snapshot


def save_checkpoint(model: Any, directory: Path) -> None:
    """Write `model` and its statistics, if it has any, to `directory`. Results then record the files' SHA-256."""
    paths = [directory / MODEL_FILE_NAME]
    model.save(paths[0])
    if (normalizer := model.get_vec_normalize_env()) is not None:
        paths.append(directory / STATISTICS_FILE_NAME)
        normalizer.save(paths[1])
    _register_contents(model, {path: path.read_bytes() for path in paths})


def _attach_statistics(model: Any, normalizer: Any) -> None:
    """Attach an unpickled `VecNormalize`. Pickling it again deletes attributes that only `set_venv` restores."""
    vars(normalizer).update(class_attributes={}, returns=None)
    model._vec_normalize_env = normalizer


def _read_file(path: FilePath) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give the full name, with its suffix.") from None


def _register_contents(model: Any, contents: dict[Path, bytes]) -> None:
    register_source_files(model, {path.name: hashlib.sha256(data).hexdigest() for path, data in contents.items()})


def _identify_algorithm(data: bytes, path: FilePath) -> str:
    """Return the algorithm as module:name. Only JSON is read."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            attributes = json.loads(archive.read("data"))
        policy_module = attributes["policy_class"].get("__module__", "")
    except (zipfile.BadZipFile, LookupError, ValueError, TypeError, AttributeError):
        raise InputError(f"{path} is not a Stable-Baselines3 checkpoint. Pass a file from model.save.") from None
    for module_prefix, attribute, reference in _ALGORITHMS:
        if policy_module.startswith(module_prefix) and (not attribute or attribute in attributes):
            return reference
    raise InputError(f"The algorithm of {path} is unknown. Load it in your own module, and name it as module:name.")


def _unpickle_statistics(data: bytes, path: FilePath) -> Any:
    message = f"{path} does not hold the statistics of a VecNormalize. Pass a file from VecNormalize.save."
    try:
        normalizer = pickle.loads(data)  # `VecNormalize.load` would also need an environment.
    except Exception as error:
        raise InputError(message) from error
    if not is_sb3_instance(normalizer, "VecNormalize"):
        raise InputError(message)
    return normalizer
