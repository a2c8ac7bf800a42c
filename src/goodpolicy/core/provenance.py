"""What a result is about: the policy, the environment and the software versions."""

import platform
import sys
from typing import NamedTuple

_RECORDED_MODULES = "goodpolicy", "gymnasium", "numpy", "stable_baselines3", "sb3_contrib", "torch"


class PolicyProvenance(NamedTuple):
    """Identifies one policy.

    Attributes:
        name: The name of its function or class.
        digest: Of its parameters, its code and the observation statistics that it ran with.
        files: The SHA-256 of each file that it was loaded from or saved to, by file name.
    """

    name: str
    digest: str
    files: dict[str, str]


class EnvironmentProvenance(NamedTuple):
    """Identifies an environment.

    Attributes:
        name: Its Gymnasium id, or else the name of its class or function.
        wrappers: The names of its wrappers, from the outermost to the innermost.
        digest: Of its name and options, and of the wrappers that affect episodes, with their options.
    """

    name: str
    wrappers: tuple[str, ...]
    digest: str


class Provenance(NamedTuple):
    """What was evaluated, and with which software.

    Attributes:
        policy: The checked policy or the candidate, or `None` if there is none.
        baseline: `None` without a baseline, and in a study.
        environment: `None` if the episodes ran elsewhere.
        versions: Of Python and of the libraries in use, by import name.
    """

    policy: PolicyProvenance | None
    baseline: PolicyProvenance | None
    environment: EnvironmentProvenance | None
    versions: dict[str, str]


def get_versions() -> dict[str, str]:
    """Return the versions of Python and of the recorded libraries that this process has imported."""
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in _RECORDED_MODULES}
    return {"python": platform.python_version()} | {name: str(value) for name, value in versions.items() if value}


def get_object_name(value: object) -> str:
    """Return the name of a function or a class, or else of the class of `value`."""
    return str(getattr(value, "__name__", type(value).__name__))
