"""Migrates results of format version 3, which had no provenance, and always called `predict` deterministically."""

from typing import Any


def migrate_result(record: dict[str, Any]) -> dict[str, Any]:
    settings = record["settings"]
    if settings["method"] in ("check", "choose"):
        settings = settings | {"deterministic": True}
    checkpoint = record["checkpoint"]
    if checkpoint is not None and settings["method"] == "choose" and settings["policies"] is None:
        checkpoint = checkpoint | {"stream": {"digests": [], "paused": None}}
    return record | {"provenance": None, "settings": settings, "checkpoint": checkpoint}
