"""The migration table. Readers see only the current format; a new version adds one entry here."""

from collections.abc import Callable
from typing import Any, NamedTuple

from goodpolicy.errors import InputError
from goodpolicy.serialization import version_1, version_2, version_3, version_3_studies

FORMAT_VERSION = 4  # Of results and studies.

Record = dict[str, Any]


class Migration(NamedTuple):
    """Converts each kind of record from one version to the next."""

    result: Callable[[Record], Record]
    study_settings: Callable[[Record], Record]


MIGRATIONS = {
    1: Migration(version_1.migrate_result, version_1.migrate_study_settings),
    2: Migration(version_2.migrate_result, version_2.migrate_study_settings),
    3: Migration(version_3.migrate_result, version_3_studies.migrate_study_settings),
}


def get_migrations(version: int, source: object) -> list[Migration]:
    """Return the migrations from `version` to the current one, in order. `source` names the file in an error."""
    if version > FORMAT_VERSION:
        raise InputError(f"{source} comes from a newer goodpolicy. Upgrade to open it. It was left untouched.")
    return [MIGRATIONS[step] for step in range(version, FORMAT_VERSION)]
