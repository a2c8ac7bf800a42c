"""The parts of a summary and of a report that only a study has: its outcomes, and what its estimates rest on."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from goodpolicy.io.names import format_name
from goodpolicy.policies.encoding import ObservationEncoding
from goodpolicy.policies.tree_features import describe_features
from goodpolicy.results.fields import ResultFields
from goodpolicy.results.target_summary import format_estimate
from goodpolicy.serialization.spaces import decode_gym_space

STATUSES = "followed", "overridden", "lost", "open"


def list_study_notes(result: ResultFields) -> Iterator[str]:
    if (study := result.settings.get("study")) is None:
        return
    for each in study["withdrawals"]:
        date = each["time"].partition("T")[0]
        yield f'An earlier verdict "{each["verdict"]}" was withdrawn on {date}, by the amendment: {each["reason"]}'
    if study["estimate"]["arms"]:
        yield " ".join(_iterate_basis_sentences(result, study))
    elif result.estimate is not None:
        yield "The estimate comes from the learner's model, since the candidate has no ended trial of its own."


def list_study_tables(result: ResultFields) -> Iterator[tuple[str, list[str], list[list[Any]]]]:
    """Yield the title, the header and the rows of each table."""
    if not (study := result.settings.get("study")) or not study["counts"]:
        return
    header = ["subjects", *STATUSES, "mean cost" if result.target.minimize else "mean return"]
    estimate = study["estimate"]
    if estimate["basis"] == "test":
        name = next((each["name"] for each in study["protocols"] if each["is_candidate"]), "candidate")
        arms = zip((name, study["baseline"] or "baseline"), estimate["arms"], strict=False)
        yield "The test of the candidate", ["arm", *header], [[name, *_list_cells(arm)] for name, arm in arms]
    has_controls = result.target.is_randomized
    rows: list[list[Any]] = []
    for each in study["protocols"]:
        role = f" ({'certified' if result.verdict == 'found' else 'candidate'})" * each["is_candidate"]
        controls = format_estimate(each["controls"] and each["controls"]["mean"])
        rows.append([each["name"] + role, *_list_cells(each), *[controls] * has_controls])
    rows.append(["all", *_list_cells(study), *[""] * has_controls])
    is_complete = sum(row[1] for row in rows[:-1]) == rows[-1][1]
    title = "All subjects, by protocol" + f" (the {len(rows) - 1} most used)" * (not is_complete)
    yield title, ["protocol", *header, *["mean of its controls"] * has_controls], rows


def iterate_covariates(settings: Mapping[str, Any]) -> Iterator[str]:
    """Yield the name and the declared values of each component of a state."""
    encoding = ObservationEncoding(decode_gym_space(settings["observation_space"]))
    features = describe_features(encoding, (settings["family"] or {}).get("feature_names"))
    for feature, low, high in zip(features[:-1], encoding.low, encoding.high, strict=True):  # The last is the step.
        values = feature.values
        categories = values and ", ".join(format_name(values, index) for index in range(values.size))
        yield f"{feature.name}: {categories or f'{low:g} to {high:g}'}"


def format_trial_version(version: dict[str, Any]) -> str:
    """Describe a trial before or after an amendment."""
    return str(version["status"]) + ("" if version["return"] is None else f", return {version['return']:.6g}")


def _list_cells(group: dict[str, Any]) -> list[Any]:
    counts = group["counts"]
    return [sum(counts.values()), *(counts.get(status, 0) for status in STATUSES), format_estimate(group["mean"])]


def _iterate_basis_sentences(result: ResultFields, study: dict[str, Any]) -> Iterator[str]:
    estimate = study["estimate"]
    own, *controls = (Counter(arm["counts"]) for arm in estimate["arms"])
    counts = sum(controls, own)
    subject = "The estimates rest" if len(result.targets) > 1 else "The estimate rests"
    of_controls = f" and {controls[0]['followed']:,} of its controls" if controls else ""
    yield f"{subject} on the followed trials: {own['followed']:,} of the candidate{of_controls}."
    if estimate["worst_cases"]:
        missing = ", ".join(f"{counts[status]:,} {status}" for status in STATUSES[1:] if counts[status])
        figure = format_estimate(estimate["worst_cases"][0], "unknown")
        yield (
            f"That omits {missing}, and so may be biased. With those as the worst case, as the verdict counts them, "
            f"the {'first ' * (len(result.targets) > 1)}estimate is {figure}."
        )
    if estimate["basis"] == "exploration":
        yield "These trials only explored, so they are not evidence."
        return
    if result.verdict == "found" and study["evidence"] and not result.target.is_paired:
        yield f"The certificate needed the first {study['evidence'][-1][0]:,} of the test's {counts.total():,} trials."
    if other_count := sum(study["counts"].values()) - counts.total():
        yield f"The other {other_count:,} explored or tested another candidate, and are not evidence for this one."
