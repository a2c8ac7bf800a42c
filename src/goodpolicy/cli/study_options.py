"""The options of `goodpolicy study` that need parsing."""

import re
from pathlib import Path
from typing import Any

import goodpolicy as gp
from goodpolicy.cli.references import load_policy
from goodpolicy.core.imports import import_object


def load_code(policies: str | None, baseline: str | None) -> dict[str, Any]:
    """Return the arguments `policies` and `baseline`. A baseline that is no file or module:name stays a name."""
    is_policy = baseline is not None and (
        re.fullmatch(r"[\w./-]+:[\w.]+|.*\.(json|zip)", baseline) is not None or Path(baseline).is_file()
    )
    if not is_policy and (match := re.fullmatch(r"([\w.]+)\.([^\W\d]\w*)", baseline or "")):
        raise gp.InputError(
            f"--baseline {baseline} is no file. For a function, write {match[1]}:{match[2]}. For usual care, give a "
            "name without a dot."
        )
    return {
        "policies": None if policies is None else import_object(policies),
        "baseline": load_policy(str(baseline)) if is_policy else baseline,
    }


def parse_covariates(texts: list[str]) -> dict[str, Any]:
    """Parse NAME=LOW..HIGH for a number, and NAME=A,B for categories."""
    from goodpolicy.io.names import split_list

    columns: dict[str, Any] = {}
    for text in texts:
        name, _, values = (part.strip() for part in text.partition("="))
        try:
            low, high = map(float, values.split(".."))
            column: Any = low, high
        except ValueError:
            column = split_list(values) if "," in values and ".." not in values else None
        if column is None or name in columns:
            raise gp.InputError(
                f"--covariate {text!r} must have a name of its own, and a range or categories, as in age=18..85 or "
                "sex=female,male."
            )
        columns[name] = column
    return columns


def parse_allow_rules(states: list[str], actions: list[str], rules: list[str]) -> dict[str, list[str]]:
    """Map each state to its admissible actions, given rules of the form STATE:ACTIONS."""
    from goodpolicy.io.names import split_list

    allowed = dict.fromkeys(states, actions)
    for rule in rules:
        prefixes = {prefix: name for name in states for prefix in (f"{name}:", f'"{name}":') if rule.startswith(prefix)}
        prefix = max(prefixes, key=len, default=None)
        rule_actions = [] if prefix is None else split_list(rule.removeprefix(prefix))
        if prefix is None or not set(rule_actions) <= set(actions):
            raise gp.InputError(f"--allow {rule!r} must be one of the states, a colon, and some of the actions.")
        allowed[prefixes[prefix]] = rule_actions
    return allowed
