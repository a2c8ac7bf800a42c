"""The events of a study, and their rows in the `events` table. Trials are numbered from 1."""

import json
from typing import Any, NamedTuple

from goodpolicy.io.own_columns import Columns


class TrialStarted(NamedTuple):
    """A trial's decision.

    Attributes:
        is_external: Whether it was handed to the user, not to an environment.
        bet: With several targets, one row of `verification.bets` for each.
        is_control: Whether the subject got the baseline. The policy is then the candidate that it is compared with.
        first_cells: The cells of the subject's state at enrolment, if it was given.
    """

    trial: int
    is_external: bool
    policy_id: int
    candidate_id: int | None
    log_stake: float | None
    bet: float | list[Any]
    is_control: bool = False
    columns: Columns | None = None
    first_cells: list[Any] | None = None

    @property
    def protocol_id(self) -> int | None:
        """The id of the policy that the subject gets, or `None` for the baseline."""
        return None if self.is_control else self.policy_id


class TrialEnded(NamedTuple):
    """`status` is "followed", "overridden" or "lost". A lost trial has no episode.

    `columns` and `visits` are as in `TrialAnnotated`. `reason` explains a loss, or a correction of the enrolment.
    """

    trial: int
    status: str
    episode_json: str | None
    columns: Columns | None = None
    visits: Columns | None = None
    reason: str | None = None


class TrialAnnotated(NamedTuple):
    """All that has been told of a trial besides its episode. It is never evidence.

    Attributes:
        columns: The user's own cells, where they differ from those at enrolment.
        visits: The cells of steps that are not part of an episode, such as the visits of a dropout.
        reason: That of an amendment.
    """

    trial: int
    columns: Columns | None = None
    visits: Columns | None = None
    reason: str | None = None


class VerdictWithdrawn(NamedTuple):
    """The amendments just before this event took back a verdict, or the certificate of its policy."""

    verdict: str
    reason: str


class TrialAmended(NamedTuple):
    """`end` replaces the trial's earlier end, which stays in the file."""

    end: TrialEnded
    reason: str


class StagePlanned(NamedTuple):
    """A `search.stages.Stage`, with the ids of its policies. An exploration id of `None` is the baseline."""

    first_trial: int
    size: int
    candidate_policy_id: int | None
    exploration_policy_ids: list[int | None]
    exploration_share: float
    stake_fraction: float
    bet: float


class EpisodeLogged(NamedTuple):
    episode_json: str


class ThresholdRefuted(NamedTuple):
    """The refuter's bound, in the user's units, when it ruled out the threshold."""

    optimum_bound: float


class MarkovDeclared(NamedTuple):
    pass


Event = (
    TrialStarted
    | TrialEnded
    | TrialAnnotated
    | TrialAmended
    | VerdictWithdrawn
    | StagePlanned
    | EpisodeLogged
    | ThresholdRefuted
    | MarkovDeclared
)
COLUMNS = "kind", "trial", "policy", "candidate", "log_stake", "bet", "json", "annotations"


def encode_event(event: Event) -> tuple[Any, ...]:
    """Return the values of `COLUMNS`."""
    row: dict[str, Any]
    match event:
        case TrialStarted():
            row = {
                "kind": "control" if event.is_control else "asked" if event.is_external else "seeded",
                "trial": event.trial,
                "policy": event.policy_id,
                "candidate": event.candidate_id,
                "log_stake": event.log_stake,
                "annotations": _encode_annotations(columns=event.columns, first_state=event.first_cells),
            }
            row |= {"json": json.dumps(event.bet)} if isinstance(event.bet, list) else {"bet": event.bet}
        case TrialEnded():
            row = {"kind": event.status, "trial": event.trial, "json": event.episode_json}
            row["annotations"] = _encode_told_annotations(event)
        case TrialAnnotated():
            row = {"kind": "annotated", "json": json.dumps({"trial": event.trial})}
            row["annotations"] = _encode_told_annotations(event)
        case VerdictWithdrawn():
            row = {"kind": "withdrawn", "json": json.dumps(event._asdict())}
        case TrialAmended(end, reason):
            record = {"trial": end.trial, "status": end.status, "episode": end.episode_json, "reason": reason}
            row = {"kind": "amended", "json": json.dumps(record)}
            row["annotations"] = _encode_told_annotations(end)
        case StagePlanned():
            record = {
                "first_trial": event.first_trial,
                "size": event.size,
                "candidate": event.candidate_policy_id,
                "exploration": event.exploration_policy_ids,
                "exploration_share": event.exploration_share,
                "stake_fraction": event.stake_fraction,
                "bet": event.bet,
            }
            row = {"kind": "stage", "json": json.dumps(record)}
        case EpisodeLogged():
            row = {"kind": "logged", "json": event.episode_json}
        case ThresholdRefuted():
            row = {"kind": "none", "json": json.dumps({"optimum_bound": event.optimum_bound})}
        case MarkovDeclared():
            row = {"kind": "markov"}
    return tuple(map(row.get, COLUMNS))


def decode_event(values: tuple[Any, ...]) -> Event:
    """Invert `encode_event`.

    Raises:
        ValueError: If the values are not those of any event.
    """
    annotations = json.loads(values[-1] or "{}")
    columns = annotations.get("columns")
    told = columns, annotations.get("visits"), annotations.get("reason")
    match values[:-1]:
        case ("asked" | "seeded" | "control" as kind, int(trial), int(policy), int() | None, float() | None, bet, text):
            is_joint = values[3] is not None and bet is None
            bet = [list(map(float, each)) for each in json.loads(text)] if is_joint else float(bet)
            decision = policy, values[3], values[4], bet, kind == "control"
            return TrialStarted(trial, kind != "seeded", *decision, columns, annotations.get("first_state"))
        case ("followed" | "overridden" as status, int(trial), None, None, None, None, str(text)):
            return TrialEnded(trial, status, text, *told)
        case ("lost", int(trial), None, None, None, None, None):
            return TrialEnded(trial, "lost", None, *told)
        case ("annotated", None, None, None, None, None, str(text)):
            return TrialAnnotated(int(json.loads(text)["trial"]), *told)
        case ("withdrawn", None, None, None, None, None, str(text)):
            return VerdictWithdrawn(**json.loads(text))
        case ("amended", None, None, None, None, None, str(text)):
            record = json.loads(text)
            end = decode_event((record["status"], record["trial"], *[None] * 4, record["episode"], values[-1]))
            if isinstance(end, TrialEnded):
                return TrialAmended(end, str(record["reason"]))
        case ("stage", None, None, None, None, None, str(text)):
            record = json.loads(text)
            return StagePlanned(
                int(record["first_trial"]),
                int(record["size"]),
                record["candidate"],
                list(record["exploration"]),
                float(record["exploration_share"]),
                float(record["stake_fraction"]),
                float(record["bet"]),
            )
        case ("logged", None, None, None, None, None, str(text)):
            return EpisodeLogged(text)
        case ("none", None, None, None, None, None, str(text)):
            return ThresholdRefuted(float(json.loads(text)["optimum_bound"]))
        case ("markov", None, None, None, None, None, None):
            return MarkovDeclared()
    raise ValueError(f"Its kind {values[0]!r} is unknown, or does not fit its columns.")


def _encode_told_annotations(event: TrialEnded | TrialAnnotated) -> str | None:
    return _encode_annotations(columns=event.columns, visits=event.visits, reason=event.reason)


def _encode_annotations(**values: Any) -> str | None:
    given = {name: value for name, value in values.items() if value}
    return json.dumps(given) if given else None
