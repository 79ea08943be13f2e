"""The report's charts, as SVG."""

import io
from collections.abc import Mapping

from matplotlib import rc_context
from matplotlib.figure import Figure

from pipelines.reporting.text import HEADLINE

_MODEL_COLOUR = "#1b5e9b"
_CONTROL_COLOUR = "#8a939c"

Curves = Mapping[str, list[dict[str, float]]]  # The metrics history of each trial.


def render_systems_chart(systems: Mapping[str, Mapping[str, float]]) -> bytes:
    figure = Figure((9.5, 0.9 + 0.35 * len(systems)), layout="constrained")
    for axes, key in zip(figure.subplots(1, 3, sharey=True), ("findings_f1", "bleu_4", "rouge_l"), strict=True):
        for name, scores in reversed(list(systems.items())):
            colour = _MODEL_COLOUR if name == "model" else _CONTROL_COLOUR
            axes.plot([scores[f"{key}_low"], scores[f"{key}_high"]], [name] * 2, color=colour, linewidth=2)
            axes.plot(scores[key], name, "o", color=colour, clip_on=False)
        axes.set(title=HEADLINE[key], xlim=(0, None))
    return _render_svg(figure)


def render_curves_chart(trials: Curves) -> bytes:
    figure = Figure((9.5, 2.6), layout="constrained")
    loss_axes, score_axes = figure.subplots(1, 2)
    for name, history in trials.items():
        for axes, key, style in [(loss_axes, "loss", "-"), (score_axes, "score", "o-")]:
            points = [(metrics["step"], metrics[key]) for metrics in history if key in metrics]
            axes.plot(*zip(*points, strict=True), style if len(points) > 1 else "o", label=name)
    loss_axes.set(title="Training loss", xlabel="step")
    score_axes.set(title="Validation score", xlabel="step", xlim=(0, None))
    figure.legend(*score_axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return _render_svg(figure)


def _render_svg(figure: Figure) -> bytes:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    svg = io.BytesIO()
    with rc_context({"svg.hashsalt": "lrta"}):
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()
