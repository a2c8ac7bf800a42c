"""Kernels of the deterministic bound. See docs/guarantees.md."""

from goodpolicy.kernels.jit import Floats, Ints, kernel
from goodpolicy.kernels.kl import compute_kl_upper_bound
from goodpolicy.refutation.backward_pass_kernels import compute_cell_radius

FIRST_NEXT_STATE, FIRST_REWARD, REPEAT_COUNT, HAS_VARIED = range(4)  # The rows of `repeats`.


@kernel
def count_repeats(repeats: Ints, columns: Ints, next_states: Ints, reward_bits: Ints) -> None:
    """Count, in order, the samples of each pair until one differs from its first.

    Args:
        repeats: Updated in place. Shape (4, pairs).
        columns: The column of `repeats` for each sample. Shape (N,), like the outcomes that follow.
    """
    for i in range(len(columns)):
        column = columns[i]
        if repeats[REPEAT_COUNT, column] == 0:
            repeats[FIRST_NEXT_STATE, column] = next_states[i]
            repeats[FIRST_REWARD, column] = reward_bits[i]
        if repeats[FIRST_NEXT_STATE, column] != next_states[i] or repeats[FIRST_REWARD, column] != reward_bits[i]:
            repeats[HAS_VARIED, column] = 1
        repeats[REPEAT_COUNT, column] += 1 - repeats[HAS_VARIED, column]


@kernel
def compute_max_probabilities(counts: Floats, totals: Floats, log_odds: float, scratch: Floats, out: Floats) -> None:
    """Compute the highest probability of each outcome within the KL ball of its cell.

    Args:
        counts: The samples of each outcome. Shape (N,), like `totals`, the samples of its cell, and `out`.
        scratch: Shape (2, 2).
    """
    scratch[0, 0] = 1.0
    scratch[0, 1] = 0.0
    for i in range(len(counts)):
        scratch[1, 0] = counts[i]
        scratch[1, 1] = totals[i] - counts[i]
        out[i] = 1.0
        if counts[i] < totals[i]:
            radius = compute_cell_radius(totals[i], log_odds)
            out[i] = compute_kl_upper_bound(scratch[0], scratch[1], 2, 1.0, radius, 0.0)[0]


@kernel
def compute_distances(
    indptr: Ints, successors: Ints, sources: Ints, targets: Ints, limit: int, scratch: Ints, out: Ints
) -> None:
    """Compute the length of the shortest path from each source to its target, at most `limit`, breadth first.

    Args:
        indptr: With `successors`, the graph in CSR form.
        scratch: Zero-initialized. Shape (3, states).
    """
    queue = scratch[0]
    depth = scratch[1]
    last_search = scratch[2]
    for search in range(len(sources)):
        queue[0] = sources[search]
        depth[sources[search]] = 0
        last_search[sources[search]] = search + 1
        head = 0
        tail = 1
        while head < tail and last_search[targets[search]] <= search and depth[queue[head]] < limit:
            for i in range(indptr[queue[head]], indptr[queue[head] + 1]):
                if last_search[successors[i]] <= search:
                    last_search[successors[i]] = search + 1
                    depth[successors[i]] = depth[queue[head]] + 1
                    queue[tail] = successors[i]
                    tail += 1
            head += 1
        out[search] = depth[targets[search]] if last_search[targets[search]] > search else limit
