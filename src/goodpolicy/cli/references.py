"""Options that name an object: a target, or a policy."""

import ast
import math
import re
from pathlib import Path
from typing import Any

import goodpolicy as gp
from goodpolicy.core.imports import import_object

_TARGET_NAMES = "Mean", "Probability", "Ratio", "CVaR", "Sharpe"


def parse_target(text: str) -> Any:
    """Parse a call such as `Mean(cost, at_most=25, bounds=(0, inf))`, without running it. Quotes are optional."""

    def convert_node(node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                return math.inf if name == "inf" else "return" if name == "return_" else name
            case ast.Tuple(items) | ast.List(items):
                return tuple(map(convert_node, items))
            case ast.UnaryOp(ast.USub(), operand):
                return -convert_node(operand)
        return ast.literal_eval(node)

    try:
        source = re.sub(r"""(?<![\w"'])return(?=\s*[,)])""", "return_", text.strip().removeprefix("gp."))
        match ast.parse(source, mode="eval").body:
            case ast.Call(ast.Name(name), arguments, keywords) if name in _TARGET_NAMES:
                options = {str(keyword.arg): convert_node(keyword.value) for keyword in keywords}
                return getattr(gp, name)(*map(convert_node, arguments), **options)
        reason = f"It must call one of {', '.join(_TARGET_NAMES)}"
    except gp.InputError:
        raise
    except (SyntaxError, TypeError, ValueError) as error:
        reason = str(error)
    raise gp.InputError(
        f"Cannot read --target {text!r}: {reason}. Write it as in 'Mean(cost, at_most=25, bounds=(0, 99))', "
        "with double quotes around a name that has spaces."
    )


def load_policy(reference: str, use_parameters: bool = False, vec_normalize: Path | None = None) -> Any:
    """Return a checkpoint's model, the object `module:name`, or a saved result's candidate.

    Args:
        reference: Only a name that ends in .zip is unpickled.
        use_parameters: Whether a result's parameters may stand for its candidate.
        vec_normalize: The statistics of a checkpoint. The name `none` declares that it was trained without any.
    """
    is_raw = vec_normalize == Path("none")
    if reference.lower().endswith(".zip"):
        return gp.sb3.load_checkpoint(reference, False if is_raw else vec_normalize)
    if vec_normalize is not None and not is_raw:
        raise gp.InputError(f"The statistics {vec_normalize} need a .zip checkpoint, and {reference} is not one.")
    if ":" in reference and not Path(reference).exists():
        return import_object(reference)
    result = gp.load(reference)
    policy = getattr(result, "candidate", None) or (use_parameters and getattr(result, "candidate_parameters", None))
    if not policy:
        raise gp.InputError(
            f"{reference} holds no policy, because a result stores no code. Give a result of find whose policy is a "
            "table, a network or a tree, or name a function, such as rule.bind(...), as module:name."
        )
    return policy
