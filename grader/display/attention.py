"""Draw what each token of a packed row reads from the tokens before it."""

from collections.abc import Mapping
from typing import Any

import torch

from grader.display.plots import COLOURS, INK, _axes, _present


def attention_map(model: Any, inputs: Mapping[str, Any], *, seam: int) -> None:
    """The mean attention of all layers and heads, for two texts that meet at `seam`."""
    from matplotlib.colors import LinearSegmentedColormap, PowerNorm, to_rgba

    with torch.no_grad():
        layers = model(**inputs, output_attentions=True).attentions
    weights = torch.cat(layers).mean(dim=(0, 1)).cpu()
    end, leaked = len(weights), float(weights[seam:, :seam].sum(dim=1).mean())
    title = f"{leaked:.0%} of the second text's attention goes to the first"
    axes = _axes("", height=3.6)
    axes.set_title(title, color=INK, fontweight="bold")
    fading = LinearSegmentedColormap.from_list("", [to_rgba(COLOURS[0], 0), to_rgba(COLOURS[0])])
    axes.imshow(weights, cmap=fading, norm=PowerNorm(0.5, 0, 0.2), extent=(0, end, end, 0))
    axes.axhline(seam, color=INK, linestyle="--", linewidth=1)
    axes.axvline(seam, color=INK, linestyle="--", linewidth=1)
    middles = [seam / 2, (seam + end) / 2]
    axes.set_yticks(middles, ["first text reads…", "second text reads…"])
    axes.set_xticks(middles, ["…the first", "…the second"])
    _present(axes, title)
