"""Creates and opens the study file behind `Study` and `find(storage=...)`."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from goodpolicy.api.algorithms import LearnerFactory
from goodpolicy.api.study_design import StudyDesign
from goodpolicy.core.episode import Episode
from goodpolicy.errors import InputError
from goodpolicy.io.writing import FilePath
from goodpolicy.learners.base import Learner
from goodpolicy.learners.tabular.learner import TabularLearner
from goodpolicy.learners.targets.weighted import WeightedLearner
from goodpolicy.policies.families import Family, decode_family
from goodpolicy.problem.problem import Problem, TabularProblem
from goodpolicy.runs.identity import RunIdentity
from goodpolicy.search.configurations import DeltaShares, create_learner_search
from goodpolicy.search.protocol_stages import create_protocol_search
from goodpolicy.search.search import Search
from goodpolicy.search.table_stages import TableStageScheduler
from goodpolicy.serialization.episodes import encode_study_episode
from goodpolicy.serialization.policies import PolicyCodec
from goodpolicy.serialization.problems import decode_problem, encode_problem, require_same_settings
from goodpolicy.storage.event_store import EventStore
from goodpolicy.storage.persistent_search import PersistentSearch


class _IdleLearner(Learner):
    name = "idle"

    def observe_episode(self, policy: Any | None, episode: Episode) -> None:
        pass

    def propose_candidate(self) -> None:
        return None

    def propose_exploration_policy(self) -> None:
        return None


def _create_idle_learner(problem: Problem, rng: np.random.Generator) -> Learner:
    if problem.target.criteria:
        return WeightedLearner(problem, lambda inner: _IdleLearner(inner, rng), rng)
    return _IdleLearner(problem, rng)


def _create_default_learner(problem: Problem, rng: np.random.Generator) -> Learner:
    return LearnerFactory(TabularLearner.name if isinstance(problem, TabularProblem) else None)(problem, rng)


def create_study_file(
    path: FilePath,
    problem: Problem,
    identity: RunIdentity,
    logs: Sequence[Episode] = (),
    family: Family | None = None,
    design: dict[str, Any] | None = None,
) -> bool:
    """Create a study with its logs, and return `True`. If `path` exists, leave it and return `False`.

    Args:
        design: The settings "stages" and "baseline", of a study that is run by ask and tell.
    """
    settings = encode_problem(problem) | {
        "family": family and family.describe(),
        "seed": identity.seed,
        "seed_scheme": identity.seed_scheme,
        "environment": identity.settings.get("environment"),
        "fingerprint": identity.fingerprint,
        **(design or {"stages": None, "baseline": None}),
    }
    settings |= (DeltaShares(1.0, None) if _has_protocols(settings) else DeltaShares.select(problem, family)).encode()
    return EventStore.create(path, settings, [encode_study_episode(episode, problem) for episode in logs])


def open_study_search(path: FilePath, policies: Any, baseline: Any) -> tuple[PersistentSearch, StudyDesign]:
    """Open a study, with the arguments of `Study.open`. The caller closes its `store`."""
    with _open_store(path) as (store, problem):
        if not _has_protocols(store.settings):
            if policies is not None or baseline is not None:
                raise InputError(f"The study {path} needs no code. Omit policies and baseline.")
            return _create_search(store, problem, _create_default_learner), StudyDesign()
        design = StudyDesign.restore(store.settings, problem, policies, baseline)
        arguments = problem, design.family, design.baseline, store.settings["stages"]["max_protocols"]
        codec = PolicyCodec(problem, design.family)
        return PersistentSearch(store, problem, codec, lambda rng: create_protocol_search(*arguments, rng)), design


def _has_protocols(settings: dict[str, Any]) -> bool:
    """Return whether the protocol learner plans the study's stages."""
    return settings["stages"] is not None and (settings["family"] is not None or settings["baseline"] is not None)


@contextmanager
def _open_store(path: FilePath) -> Iterator[tuple[EventStore, Problem]]:
    """The store stays open unless the block fails."""
    store = EventStore(path)
    try:
        with store.decoding("its settings"):
            problem = decode_problem(store.settings)
            np.random.SeedSequence(store.settings["seed"])
        yield store, problem
    except BaseException:
        store.close()
        raise


def _create_search(
    store: EventStore,
    problem: Problem,
    create_learner: Callable[[Problem, np.random.Generator], Learner],
    family: Family | None = None,
    baseline: Any = None,
) -> PersistentSearch:
    """Without the caller's `family`, a study within a family has no learner, and can only be read."""
    with store.decoding("its settings"):
        shares = DeltaShares.decode(store.settings, problem)
        if family is None and (family := decode_family(store.settings["family"])) is not None:
            create_learner = _create_idle_learner

    def create_empty_search(rng: np.random.Generator) -> Search:
        learner = create_learner(problem, rng)
        search = create_learner_search(learner, rng, shares, family, baseline)
        if (stages := store.settings["stages"]) is not None:
            search.scheduler = TableStageScheduler(search.scheduler, learner, stages["max_protocols"], rng)
        return search

    return PersistentSearch(store, problem, PolicyCodec(problem, family), create_empty_search)


def open_run_storage(
    path: FilePath, problem: Problem, identity: RunIdentity, create_learner: LearnerFactory
) -> PersistentSearch:
    """Create or open the study that a run records into. `identity` takes over the study's seed and declaration."""
    # A problem that the learner refuses, or whose spaces have no stored form, must leave no file.
    create_learner(problem, np.random.default_rng(0))
    decode_problem(encode_problem(problem))
    family = create_learner.family
    create_study_file(path, problem, identity, family=family)

    def create_stored_learner(stored: Problem, rng: np.random.Generator) -> Learner:
        if isinstance(stored, TabularProblem) and isinstance(problem, TabularProblem):
            # A later declaration takes effect only as an event.
            return create_learner(dataclasses.replace(problem, markov=stored.markov), rng)
        return create_learner(problem, rng)

    with _open_store(path) as (store, stored_problem):
        if _has_protocols(store.settings):
            raise InputError(f"The study {path} assigns protocols to subjects. Continue it with ask and tell.")
        search = _create_search(store, stored_problem, create_stored_learner, family, create_learner.baseline)
    try:
        settings = encode_problem(problem) | {name: identity.settings[name] for name in ("environment", "family")}
        require_same_settings(search.store.settings, settings, f"The study {path}")
        identity.continue_from(search.store.settings, f"the study {path}")
        with search.transaction():
            if any(
                search.store.read_trial(ticket.number + 1).start.is_external for ticket in search.get_open_tickets()
            ):
                raise InputError(
                    f"The study {path} has trials that are being run elsewhere. Tell or abandon them first."
                )
        if isinstance(problem, TabularProblem) and search.has_tabular_refuter():
            if problem.markov:
                search.declare_markov()
            identity.settings["markov"] = search.is_markov()
    except BaseException:
        search.store.close()
        raise
    return search
