"""Migrates records of format version 2, which had no families of policies and no further targets."""

from typing import Any


def migrate_result(record: dict[str, Any]) -> dict[str, Any]:
    return record | {"targets": []} | ({} if record["kind"] == "check" else {"parameters": None})


def migrate_study_settings(settings: dict[str, Any]) -> dict[str, Any]:
    return settings | {"family": None}
