"""A training callback that stops at the first certified checkpoint."""

import dataclasses
import inspect
import time
import warnings
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from goodpolicy.api.choose import choose
from goodpolicy.core.sb3_bridge import is_vec_env, list_vec_layers
from goodpolicy.core.validation import validate_integer
from goodpolicy.environments.factory import EnvLike
from goodpolicy.errors import InputError
from goodpolicy.io.writing import FilePath, get_result_output_kind, require_replaceable
from goodpolicy.methods.report import Verdict
from goodpolicy.policies.provenance import describe_policy
from goodpolicy.results.result import ChooseResult
from goodpolicy.rollouts.seeding import preserve_global_generators
from goodpolicy.runs.limits import DEFAULT_MAX_EPISODES, RunLimits
from goodpolicy.sb3.checkpoints import create_model_snapshot, save_checkpoint
from goodpolicy.search.given_stream import PAUSE, PAUSE_STOP_REASON

DEFAULT_EVAL_TIMESTEPS = 2048  # One rollout of PPO with its default settings.
RESULT_FILE_NAME = "certified_result.json"


class CertifyCallback(BaseCallback):  # type: ignore[misc]
    """Evaluates checkpoints during `model.learn`, and stops it at the first certified one. They share one `delta`.

    Args:
        eval_env: Any environment that `check` accepts, other than the one that trains the model.
        eval_freq: The least number of steps of the training `VecEnv` between checkpoints, as in `EvalCallback`. By
            default it amounts to 2,048 timesteps. A checkpoint is taken right after the next update.
        best_model_save_path: A directory for the certified model, its `VecNormalize` statistics and the result.
        max_episodes: For all checkpoints together. Training then continues without evaluation.
        max_seconds: The same for the time spent on evaluation.
        resume: The undecided `result` of an earlier callback.
        verbose: 1 prints the result when evaluation ends.
        **options: The other keyword arguments of `check`, such as `threshold`, `return_range` and `targets`.

    Attributes:
        result: The result so far, or `None` before the first checkpoint. Its `policy` is a copy of the certified
            model, which further training does not change.
    """

    def __init__(
        self,
        eval_env: EnvLike,
        *,
        eval_freq: int | None = None,
        best_model_save_path: FilePath | None = None,
        max_episodes: int | None = DEFAULT_MAX_EPISODES,
        max_seconds: float | None = None,
        resume: ChooseResult | None = None,
        verbose: int = 1,
        **options: Any,
    ) -> None:
        super().__init__(verbose)
        if unknown_names := sorted(options.keys() - inspect.signature(choose).parameters.keys()):
            raise InputError(f"CertifyCallback has no option {unknown_names[0]}. It takes those of gp.check.")
        RunLimits.start(max_episodes, max_seconds)
        self.result = resume
        self._eval_env = eval_env
        self._eval_freq = None if eval_freq is None else validate_integer(eval_freq, "eval_freq")
        self._output_directory = None if best_model_save_path is None else Path(best_model_save_path)
        self._remaining_episodes = max_episodes
        self._remaining_seconds = max_seconds
        self._options: dict[str, Any] = options
        options["targets"] = list(options.get("targets") or ()) or None  # It may be an iterator.
        self._last_call_count = 0
        self._last_digest: str | None = None
        self._is_evaluating = True
        self._is_stop_requested = False

    def _init_callback(self) -> None:
        if is_vec_env(self._eval_env) and (
            list_vec_layers(self._eval_env)[-1] is list_vec_layers(self.training_env)[-1]
        ):
            raise InputError("eval_env is the training environment, whose episodes it would cut off. Make another.")
        if self._output_directory is not None:
            self._output_directory.mkdir(parents=True, exist_ok=True)
            require_replaceable(self._output_directory / RESULT_FILE_NAME, get_result_output_kind("choose"))
        self._is_stop_requested = False
        if self._is_evaluating:
            self._run_choose([], max_episodes=0)  # Reports bad options before any training.

    def _on_rollout_start(self) -> None:
        eval_freq = self._eval_freq or max(1, DEFAULT_EVAL_TIMESTEPS // self.training_env.num_envs)
        if self.n_calls - self._last_call_count >= eval_freq:
            self._evaluate_checkpoint()

    def _on_step(self) -> bool:
        if self.parent is not None:  # An event callback forwards nothing else, and sets the frequency itself.
            self._evaluate_checkpoint()
        return not self._is_stop_requested

    def _on_training_end(self) -> None:
        if self.n_calls > self._last_call_count and not self._is_stop_requested:
            self._evaluate_checkpoint()

    def _run_choose(self, policies: list[Any], **limits: Any) -> ChooseResult:
        with preserve_global_generators():  # Training continues as it would without evaluation.
            return choose(self._eval_env, iter([*policies, PAUSE]), resume=self.result, **limits, **self._options)

    def _evaluate_checkpoint(self) -> None:
        self._last_call_count = self.n_calls
        if not self._is_evaluating or (digest := describe_policy(self.model).digest) == self._last_digest:
            return
        self._last_digest = digest
        earlier_count = 0 if self.result is None else self.result.episodes
        start_time = time.monotonic()
        result = self.result = self._run_choose(
            [create_model_snapshot(self.model)],
            max_episodes=self._remaining_episodes,
            max_seconds=self._remaining_seconds,
        )
        if self._remaining_episodes is not None:
            self._remaining_episodes = max(0, self._remaining_episodes - (result.episodes - earlier_count))
        if self._remaining_seconds is not None:
            self._remaining_seconds = max(0, self._remaining_seconds - (time.monotonic() - start_time))
        self._log_result(result)
        if result.stopped_by == "interrupt":  # Returning from `learn` would look like the end of training.
            raise KeyboardInterrupt
        self._is_stop_requested = result.verdict is not Verdict.UNDECIDED
        self._is_evaluating = result.stopped_by == PAUSE_STOP_REASON
        if result.verdict is Verdict.FOUND and self._output_directory is not None:
            self._save_result(result, self._output_directory)
        if not self._is_evaluating and not self._is_stop_requested:
            warnings.warn(f"Training continues without evaluation. {result}", stacklevel=2)
        elif self._is_stop_requested and self.verbose:
            print(result)

    def _log_result(self, result: ChooseResult) -> None:
        if result.estimate is not None:
            self.logger.record("eval/mean_reward", result.estimate)
        self.logger.record("certify/checkpoints", len(result.episodes_by_policy))
        self.logger.record("certify/episodes", result.episodes)
        self.logger.record("certify/policy_bound", result.policy_bound)
        self.logger.record("certify/is_certified", int(result.verdict is Verdict.FOUND))
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(self.num_timesteps)

    def _save_result(self, result: ChooseResult, directory: Path) -> None:
        save_checkpoint(result.policy, directory)
        assert result.provenance is not None and result.provenance.policy is not None
        policy = result.provenance.policy._replace(files=describe_policy(result.policy).files)
        self.result = dataclasses.replace(result, provenance=result.provenance._replace(policy=policy))
        self.result.save(directory / RESULT_FILE_NAME)
