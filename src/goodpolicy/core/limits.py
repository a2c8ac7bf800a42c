"""Size limits. Each is checked before anything of that size is allocated."""

from goodpolicy.errors import InputError

MAX_HORIZON = 100_000
MAX_ACTIONS = 100_000
MAX_STATES = 2**62
MAX_TABLE_ENTRIES = 100_000_000  # A model's pairs, a reward table, `policy.table`, a learner's plan.
MAX_PAPER_CELLS = 10_000_000  # BEE-GPI and BPI-UCRL keep every step, state and action.
MAX_VECTOR_SIZE = 128  # Components of an observation or an action, for the dynamics learner.
MAX_NETWORK_OUTPUTS = 1024
MAX_PARAMETERS = 32
MAX_TARGETS = 32
MAX_TREE_LEAVES = 64
MAX_OPEN_EPISODES = 10_000  # Concurrent, or asked for at once.
MAX_SWEEP_RUNS = 1_000_000
MAX_FILE_BYTES = 2**29
MAX_RETURN = 1e100  # Sums of squares must stay finite.


def require_at_most(size: int, limit: int, quantity: str, remedy: str) -> None:
    """Raise `InputError` if `size` exceeds `limit`. `quantity` names it, and `remedy` is a sentence."""
    if size > limit:
        raise InputError(f"{quantity} is {size:,}, and the limit is {limit:,}. {remedy}")
