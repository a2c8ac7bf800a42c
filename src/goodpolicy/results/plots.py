"""A result as a figure."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from goodpolicy.core.spaces import Space
from goodpolicy.io.names import format_name
from goodpolicy.methods.report import TargetResult
from goodpolicy.policies.tabular import Policy
from goodpolicy.policies.tree import TreePolicy
from goodpolicy.policies.tree_plot import compute_tree_size, draw_tree
from goodpolicy.results.fields import CheckFields, FindFields, ResultFields
from goodpolicy.results.target_summary import format_target_status

MAX_PLOTTED_STATES = 1000
MAX_UNLISTED_STATES = 100  # Those shown for a policy that lists none.
MAX_LOG_WEALTH = 100
MAX_TICK_COUNT = 20
CYCLE_COLOR_COUNT = 10
PANEL_WIDTH_INCHES = 5.75
PANEL_HEIGHT_INCHES = 4.2
TARGET_PANEL_INCHES = 4.6, 3.6
MAX_COLUMN_COUNT = 3


def plot_result(result: ResultFields) -> Figure:
    """Plot the bounds against episodes, beside the candidate if it is a table or a tree."""
    assert isinstance(result, FindFields | CheckFields)
    if result.targets:
        return _plot_targets(result)
    policy = getattr(result, "candidate", None)
    widths = [PANEL_WIDTH_INCHES] * (1 + isinstance(policy, Policy))
    height = PANEL_HEIGHT_INCHES
    if isinstance(policy, TreePolicy):
        tree_width, tree_height = compute_tree_size(policy.root)
        widths.append(tree_width)
        height = max(height, tree_height)
    figure, axes = plt.subplots(
        1, len(widths), figsize=(sum(widths), height), width_ratios=widths, layout="constrained", squeeze=False
    )
    draw_bounds(axes[0, 0], result)
    axes[0, 0].set_title(f"{result.verdict.capitalize()} after {result.episodes:,} episodes")
    if isinstance(policy, Policy):
        draw_policy(axes[0, 1], policy)
    if isinstance(policy, TreePolicy):
        draw_tree(axes[0, 1], policy.root, policy.format_node)
    if len(widths) > 1:
        axes[0, 1].set_title("Certified policy" if result.verdict == "found" else "Best candidate")
    return figure


def _plot_targets(result: ResultFields) -> Figure:
    """Plot each target's estimate against the policy's own trials, beside its level."""
    column_count = min(len(result.targets), MAX_COLUMN_COUNT)
    row_count = -(-len(result.targets) // column_count)
    size = TARGET_PANEL_INCHES[0] * column_count, TARGET_PANEL_INCHES[1] * row_count
    figure = plt.figure(figsize=size, layout="constrained")
    figure.suptitle(f"{result.verdict.capitalize()} after {result.episodes:,} episodes")
    for index, entry in enumerate(result.targets):
        axes = figure.add_subplot(row_count, column_count, index + 1)
        draw_target(axes, entry, get_trial_label(result, has_controls=index == 0))
        axes.set_title(f"{entry.target}\n{format_target_status(result, entry)}", size="medium", parse_math=False)
    return figure


def get_trial_label(result: ResultFields, has_controls: bool) -> str:
    """`has_controls` is whether the axis counts the concurrent controls, if there are any."""
    return "subjects in both arms" if has_controls and result.target.is_randomized else "trials of the policy"


def draw_target(axes: Axes, entry: TargetResult, trial_label: str) -> None:
    color = "C2" if entry.is_shown else "C3" if entry.is_missed else "C0"
    axes.plot(*np.reshape(entry.history, (-1, 2)).T, color=color, marker=".", label="estimate")
    axes.axhline(entry.target.level, color="black", linestyle="--", linewidth=1, label="level")
    axes.set_xlabel(trial_label)
    axes.legend(fontsize="small")


def draw_wealth(axes: Axes, points: list[tuple[float, float]], trial_label: str) -> None:
    """Draw a candidate's wealth, from pairs of a trial count and a log wealth."""
    counts, log_wealths = np.transpose(points)
    axes.semilogy(counts, np.exp(log_wealths.clip(-MAX_LOG_WEALTH, MAX_LOG_WEALTH)), label="wealth")
    axes.axhline(1, color="black", linestyle="--", linewidth=1, label="needed for a certificate")
    axes.set_xlabel(trial_label)
    axes.legend(fontsize="small")


def draw_bounds(axes: Axes, result: FindFields | CheckFields) -> None:
    episodes, policy_bounds, estimates, optimum_bounds = np.array(result.history, np.float64).T
    is_check = isinstance(result, CheckFields)
    axes.fill_between(episodes, policy_bounds, optimum_bounds, step="post", color="C0", alpha=0.1, linewidth=0)
    axes.step(
        episodes, policy_bounds, "C0", where="post", label="interval" if is_check else "candidate is shown to reach"
    )
    axes.step(
        episodes,
        optimum_bounds,
        "C0" if is_check else "C3",
        where="post",
        label=None if is_check else "no policy is better",
    )
    axes.plot(episodes, estimates, color="0.45", linewidth=1, label="estimate")
    axes.axhline(result.threshold, color="black", linestyle="--", linewidth=1, label="threshold")
    quantity = "gain" if result.target.has_baseline else "cost" if result.target.minimize else "return"
    axes.set(xlabel="episodes", ylabel=f"expected {quantity}")
    axes.legend(fontsize="small")


def draw_policy(axes: Axes, policy: Policy) -> None:
    states = policy.sparse_table.state_ids[:MAX_PLOTTED_STATES]  # The action in an unvisited state is arbitrary.
    if not len(states):
        states = np.arange(min(policy.states.size, MAX_UNLISTED_STATES))
    action_count = policy.actions.size
    image = axes.imshow(
        policy.get_action_indices(states).T,
        cmap=_select_colormap(action_count),
        vmin=-0.5,
        vmax=action_count - 0.5,
        aspect="auto",
        interpolation="nearest",
    )
    axes.set(xlabel="step", ylabel="state")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    state_ticks = _select_ticks(len(states))
    axes.set_yticks(state_ticks, _format_labels(policy.states, states[state_ticks].tolist()))
    action_ticks = _select_ticks(action_count)
    colorbar = axes.figure.colorbar(image, ax=axes, label="action")
    colorbar.set_ticks(action_ticks, labels=_format_labels(policy.actions, action_ticks))


def _select_colormap(color_count: int) -> Colormap:
    if color_count > CYCLE_COLOR_COUNT:
        return plt.get_cmap("viridis")
    return ListedColormap([f"C{index}" for index in range(color_count)])


def _select_ticks(size: int) -> list[int]:
    return list(range(0, size, -(-size // MAX_TICK_COUNT)))


def _format_labels(space: Space, indices: list[int]) -> list[str]:
    return [str(format_name(space, index)).replace("$", r"\$") for index in indices]
