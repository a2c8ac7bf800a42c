"""Migrates studies of format version 3, which had no stages and no concurrent controls."""

from typing import Any


def migrate_study_settings(settings: dict[str, Any]) -> dict[str, Any]:
    return settings | {"stages": None, "baseline": None}
