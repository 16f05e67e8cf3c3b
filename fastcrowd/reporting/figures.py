"""The report's plots, as SVG images in data URLs."""

import warnings
from base64 import b64encode
from collections.abc import Callable, Iterator
from functools import partial
from io import BytesIO

lazy from matplotlib import style
lazy from matplotlib.figure import Figure
lazy from matplotlib.layout_engine import TightLayoutEngine

from fastcrowd import plot
from fastcrowd.plot.label_plots import can_plot_calibration
from fastcrowd.reporting.statistics import CONFIDENCE, QuestionStatistics

_STYLE = {
    "svg.fonttype": "none",  # The browser's fonts render the text, in any script.
    "svg.hashsalt": "fastcrowd",  # Makes the SVG's ids deterministic.
    "axes.edgecolor": "#a0aec0",
    "axes.labelcolor": "#4a5568",
    "xtick.color": "#4a5568",
    "ytick.color": "#4a5568",
}
_SIZE_INCHES = 5.0, 3.4


def draw_figures(question: QuestionStatistics) -> list[tuple[str, str]]:
    """Return the caption and the data URL of each plot that applies to the question."""
    return [(caption, render_data_url(draw)) for caption, draw in _select_plots(question)]


def _select_plots(question: QuestionStatistics) -> Iterator[tuple[str, Callable[..., object]]]:
    result, held_out_fit, workers = question.result, question.gold.held_out_fit, question.workers
    if question.n_assessed:
        if question.are_ratings:
            caption = "Harsh raters are on the left, and noisy ones at the top."
        else:
            caption = f"Each worker's {workers.attrs['accuracy_means']}, with a 95% interval."
        yield caption, partial(plot.workers, workers)
    if not result.is_gold.all():
        caption = f"How sure each {'score' if question.are_ratings else 'label'} is."
        yield caption, partial(plot.confidence, result, CONFIDENCE)
    if question.forecast is not None:
        caption = "The accuracy that more votes from the same crowd would give."
        yield caption, partial(plot.forecast, question.forecast[:-1])
    if question.agreement.n_items and not result.votes.is_multilabel:
        if result.scale == "interval":
            caption = "Ratings far from the dashed line disagree with the others on their item."
        else:
            caption = "A dark cell off the diagonal marks classes that workers mix up."
        yield caption, partial(plot.confusion, result)
    if held_out_fit and can_plot_calibration(held_out_fit):
        if question.are_ratings:
            caption = "On the dashed line, the score equals the truth."
        else:
            caption = "Below the dashed line, labels are less often right than they claim."
        yield caption, partial(plot.calibration, held_out_fit, question.gold.truth)
    if not result.converged and result.iterations > 1 and not result.votes.is_multilabel:
        yield "The fit stopped before it converged.", partial(plot.convergence, result)


def render_data_url(draw: Callable[..., object]) -> str:
    image = BytesIO()
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(_SIZE_INCHES)
        draw(ax=figure.subplots())
        # As the figure's layout engine, this would make `savefig` draw twice.
        TightLayoutEngine(pad=0.3).execute(figure)
        figure.savefig(image, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + b64encode(image.getvalue()).decode()
