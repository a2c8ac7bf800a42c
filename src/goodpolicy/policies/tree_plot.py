"""A decision tree as a figure."""

import itertools
import textwrap
from collections.abc import Callable

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from goodpolicy.policies.tree_nodes import Leaf, Node, count_leaves, iterate_nodes

LEAF_WIDTH_INCHES = 1.5
LEVEL_HEIGHT_INCHES = 1.0
LABEL_WIDTH = 20  # Characters in a line.


def plot_tree(root: Node, format_node: Callable[[Node], str]) -> Figure:
    figure, axes = plt.subplots(figsize=compute_tree_size(root), layout="constrained")
    draw_tree(axes, root, format_node)
    return figure


def compute_tree_size(root: Node) -> tuple[float, float]:
    """Return the width and the height in inches."""
    return LEAF_WIDTH_INCHES * (count_leaves(root) + 0.5), LEVEL_HEIGHT_INCHES * (_compute_depth(root) + 1)


def draw_tree(axes: Axes, root: Node, format_node: Callable[[Node], str]) -> None:
    leaf_positions = itertools.count()

    def draw_node(node: Node, depth: int) -> float:
        if isinstance(node, Leaf):
            position: float = next(leaf_positions)
        else:
            children = {"yes": draw_node(node.if_true, depth + 1), "no": draw_node(node.if_false, depth + 1)}
            position = sum(children.values()) / 2
            for label, child in children.items():
                axes.plot([position, child], [-depth, -depth - 1], color="0.5", linewidth=1)
                box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
                axes.text((position + child) / 2, -depth - 0.5, label, ha="center", va="center", size="small", bbox=box)
        label = textwrap.fill(format_node(node), LABEL_WIDTH, max_lines=4, placeholder=" ...")
        box = {"boxstyle": "round", "facecolor": "#dbe9f6" if isinstance(node, Leaf) else "white", "edgecolor": "0.3"}
        axes.text(position, -depth, label, ha="center", va="center", size="small", bbox=box, parse_math=False)
        return position

    draw_node(root, 0)
    axes.set(xlim=(-0.75, count_leaves(root) - 0.25), ylim=(-_compute_depth(root) - 0.5, 0.5))
    axes.set_axis_off()


def _compute_depth(root: Node) -> int:
    return max(len(path) for path, _ in iterate_nodes(root))
