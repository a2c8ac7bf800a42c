"""Results as JSON. docs/formats.md describes the keys."""

import operator
from typing import Any

import numpy as np

from goodpolicy.errors import InputError
from goodpolicy.io.reading import make_damage_error, read_bytes
from goodpolicy.io.writing import FilePath, atomic_write, get_result_output_kind
from goodpolicy.methods.report import HistoryPoint, Phase, TargetResult, Verdict
from goodpolicy.results.fields import CheckFields, ChooseFields, FindFields, ResultFields
from goodpolicy.results.summary import format_summary
from goodpolicy.serialization import json_codec
from goodpolicy.serialization.migrations import FORMAT_VERSION, get_migrations
from goodpolicy.serialization.policies import decode_parameters, decode_policy, encode_policy
from goodpolicy.serialization.provenance import decode_provenance, encode_provenance
from goodpolicy.serialization.targets import decode_target_spec, encode_target_spec

FORMAT_NAME = "goodpolicy result"
_FIELD_CLASSES: dict[str, type[ResultFields]] = {"choose": ChooseFields, "find": FindFields, "check": CheckFields}


def encode_result(result: ResultFields) -> dict[str, Any]:
    record: dict[str, Any] = {
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
        "kind": next(kind for kind, cls in _FIELD_CLASSES.items() if isinstance(result, cls)),
        "threshold": result.threshold,
        "delta": result.delta,
        "verdict": result.verdict.value,
        "episodes": result.episodes,
        "stopped_by": result.stopped_by,
        "estimate": result.estimate,
        "remaining": result.remaining,
        "advice": result.advice,
        "settings": result.settings,
        "provenance": result.provenance and encode_provenance(result.provenance),
        "checkpoint": result.checkpoint,
        "targets": [
            {
                "target": encode_target_spec(each.target),
                "estimate": each.estimate,
                "is_shown": each.is_shown,
                "is_missed": each.is_missed,
                "evidence": each.evidence,
                "history": each.history,
            }
            for each in result.targets
        ],
    }
    if isinstance(result, CheckFields):
        record |= {"returns": result.returns, "ambiguous_count": result.ambiguous_count, "interval": result.interval}
    if isinstance(result, FindFields):
        candidate = encode_policy(result.candidate)
        record |= {
            "candidate": candidate,
            "policy": candidate if result.verdict is Verdict.FOUND else None,
            "parameters": result.candidate_parameters,
            "policy_bound": result.policy_bound,
            "optimum_bound": result.optimum_bound,
            "withheld": result.withheld,
            "history": [
                {
                    "episodes": point.episodes,
                    "policy_bound": point.policy_bound,
                    "estimate": point.estimate,
                    "optimum_bound": point.optimum_bound,
                }
                for point in result.history
            ],
            "phases": [
                {"number": each.number, "oracle": each.oracle, "exploring": each.exploring, "verifying": each.verifying}
                for each in result.phases
            ],
        }
    if isinstance(result, ChooseFields):
        record |= {"index": result.index, "episodes_by_policy": result.episodes_by_policy}
    return record


def write_result(result: ResultFields, path: FilePath) -> None:
    record = encode_result(result)
    text = json_codec.dumps_with_checksum(record)
    with atomic_write(path, get_result_output_kind(record["kind"])) as draft:
        draft.write_text(text + "\n")


def read_result(path: FilePath) -> tuple[str, dict[str, Any]]:
    """Return the kind of a saved result, and the values of its fields."""
    text = read_bytes(path)
    try:
        record = json_codec.loads(text)
        if record["format"] != FORMAT_NAME:
            raise ValueError(f"its format is {record['format']!r}")
        migrations = get_migrations(record["version"], path)
        if record["version"] != 1 or "checksum" in record:
            json_codec.verify_checksum(text)
        for migration in migrations:
            record = migration.result(record)
        fields = _decode_fields(record)
        _validate_consistency(_FIELD_CLASSES[record["kind"]](**fields), record)
    except Exception as error:
        is_newer = isinstance(error, InputError) and str(path) in str(error)
        raise make_damage_error(path, "a saved result", error if is_newer else ValueError(error)) from None
    return record["kind"], fields


def _decode_fields(record: dict[str, Any]) -> dict[str, Any]:
    fields = {
        "verdict": Verdict(record["verdict"]),
        "episodes": operator.index(record["episodes"]),
        "stopped_by": record["stopped_by"],
        "estimate": record["estimate"],
        "remaining": record["remaining"],
        "advice": record["advice"],
        "settings": record["settings"],
        "provenance": record["provenance"] and decode_provenance(record["provenance"]),
        "checkpoint": record["checkpoint"],
        "targets": tuple(
            TargetResult(
                decode_target_spec(each["target"]),
                each["estimate"],
                each["is_shown"],
                each["is_missed"],
                each["evidence"],
                tuple(map(tuple, each["history"])),
            )
            for each in record["targets"]
        ),
    }
    if record["kind"] == "check":
        returns = np.asarray(record["returns"], np.float64)
        return fields | {"returns": returns, "ambiguous_count": record["ambiguous_count"]}
    fields |= {
        "candidate": decode_policy(record["candidate"]),
        "candidate_parameters": record["parameters"] and decode_parameters(record["parameters"]),
        "policy_bound": record["policy_bound"],
        "optimum_bound": record["optimum_bound"],
        "withheld": record["withheld"],
        "history": tuple(
            HistoryPoint(point["episodes"], point["policy_bound"], point["estimate"], point["optimum_bound"])
            for point in record["history"]
        ),
        "phases": tuple(
            Phase(each["number"], each["oracle"], each["exploring"], each["verifying"]) for each in record["phases"]
        ),
    }
    if record["kind"] == "choose":
        fields |= {"index": record["index"], "episodes_by_policy": tuple(record["episodes_by_policy"])}
    return fields


def _validate_consistency(result: ResultFields, record: dict[str, Any]) -> None:
    """Version 1 has no checksum, but stores most values twice."""
    format_summary(result)  # Reads every field, so that one of the wrong type fails now.
    is_consistent = (record["threshold"], record["delta"]) == (result.threshold, result.delta)
    if isinstance(result, FindFields):
        is_consistent &= result.history[-1] == (
            result.episodes,
            result.policy_bound,
            result.estimate,
            result.optimum_bound,
        )
        is_consistent &= json_codec.is_same_value(
            record["policy"], None if result.policy is None else record["candidate"]
        )
    if isinstance(result, CheckFields):
        is_consistent &= (
            bool(np.allclose(record["interval"], result.interval)) and len(result.returns) <= result.episodes
        )
    if not is_consistent:
        raise ValueError("its fields contradict each other")
