"""Targets as JSON. A metric that is a function is stored as its name."""

from typing import Any, NoReturn

from goodpolicy.errors import InputError
from goodpolicy.problem.targets import TARGET_KINDS, Metric, TargetSpec, get_metric_name

_OPTIONS = "at_least", "at_most", "bounds", "std_bound", "alpha"


def encode_target_spec(spec: TargetSpec) -> dict[str, Any]:
    return {
        "kind": next(name for name, kind in TARGET_KINDS.items() if isinstance(spec, kind)),
        "metrics": [each if isinstance(each, str) else {"function": get_metric_name(each)} for each in spec.metrics],
        **{name: value for name in _OPTIONS if (value := getattr(spec, name, None)) is not None},
    }


def decode_target_spec(record: dict[str, Any]) -> TargetSpec:
    options = {name: record[name] for name in _OPTIONS if name in record}
    return TARGET_KINDS[record["kind"]](*map(_decode_metric, record["metrics"]), **options)


def _decode_metric(record: str | dict[str, str]) -> Metric:
    if isinstance(record, str):
        return record

    def reject_call(trajectory: Any) -> NoReturn:
        raise InputError(f"The metric {record['function']} is a function, and a file stores no code. Pass it again.")

    reject_call.__name__ = record["function"]
    return reject_call
