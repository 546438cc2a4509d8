"""The report's charts, as SVG."""

import io
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfctr.evaluation.report.tables import Results

_BLUE, _GREY, _RED = "#1f63b5", "#8a8f98", "#b42318"
_BARS = 12
_LABEL_LENGTH = 26
_STYLE = {
    # Text stays text: the browser's fonts draw it, and a name with dollar signs is no formula.
    "svg.fonttype": "none",
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def draw_charts(results: Results) -> list[tuple[str, bytes]]:
    """Each chart's title and image."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        return [(title, _svg(draw)) for title, draw in _charts(results)]


def _charts(results: Results) -> Iterator[tuple[str, Callable[[Axes], None]]]:
    if versions := results.get("versions"):
        yield "Validation AUC by run", partial(_by_run, versions, "auc", "AUC")
        yield "Click rate by run", partial(_by_run, versions, "click_rate", "click rate")
        return
    for phase in results.get("phases", ()):
        history = [entry for entry in results["history"] if entry["phase"] == phase["phase"]]
        yield f"Learning curve: {phase['phase']}", partial(_learning, history, phase["epoch"])
    bins = {name: np.array(sums) for name, sums in results["score_bins"].items()}
    tenths = {name: sums.reshape(10, -1).sum(axis=1) for name, sums in bins.items()}
    if 0 < bins["clicks"].sum() < bins["weight"].sum():
        yield "ROC", partial(_roc, bins)
        yield "Calibration", partial(_calibration, tenths)
        yield "Lift", partial(_lift, tenths)
    if importance := results["importance"]:
        yield (
            "Importance of each column",
            partial(_bars, importance, "rise in log loss when shuffled"),
        )
    if pairs := {
        " × ".join(pair["fields"]): pair["strength"] for pair in results.get("field_pairs", ())
    }:
        yield "Strongest field pairs", partial(_bars, pairs, "spread of the pair's FM term")


def _svg(draw: Callable[[Axes], None]) -> bytes:
    figure = Figure(figsize=(4.4, 3.0))
    figure.subplots_adjust(left=0.16, right=0.96, bottom=0.16, top=0.96)
    draw(figure.add_subplot())
    image = io.BytesIO()
    figure.savefig(
        image, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    return image.getvalue()


def _learning(history: list[Results], best_epoch: float, axes: Axes) -> None:
    epochs = [entry["epoch"] for entry in history]
    for key, label, color in ("loss", "training", _GREY), ("val_loss", "validation", _BLUE):
        axes.plot(epochs, [entry[key] for entry in history], ".-", color=color, label=label)
    axes.axvline(best_epoch, color=_BLUE, linestyle=":", label="weights kept")
    axes.set(xlabel="epoch", ylabel="log loss")
    axes.legend()


def _by_run(versions: list[Results], key: str, meaning: str, axes: Axes) -> None:
    for is_refused, style, color in (False, "o-", _BLUE), (True, "x", _RED):
        own = [run for run in versions if (run["state"] == "refused") == is_refused]
        label = "refused" if is_refused else "published"
        if own:
            axes.plot(
                *np.array([(r["version"], r[key]) for r in own], float).T,
                style,
                color=color,
                label=label,
            )
    axes.locator_params(axis="x", integer=True)
    axes.set(xlabel="run", ylabel=meaning)
    axes.legend()


def _roc(bins: Mapping[str, np.ndarray], axes: Axes) -> None:
    misses, clicks = (
        np.cumsum([0, *sums]) for sums in (bins["weight"] - bins["clicks"], bins["clicks"])
    )
    axes.plot([0, 1], [0, 1], ":", color=_GREY)
    axes.plot(misses / misses[-1], clicks / clicks[-1], color=_BLUE)
    axes.set(xlabel="share of non-clicks", ylabel="share of clicks")


def _calibration(tenths: Mapping[str, np.ndarray], axes: Axes) -> None:
    filled = tenths["weight"] > 0
    predicted, observed = (
        tenths[k][filled] / tenths["weight"][filled] for k in ("predicted", "clicks")
    )
    axes.plot([0, predicted.max()], [0, predicted.max()], ":", color=_GREY)
    axes.plot(predicted, observed, "o-", color=_BLUE)
    axes.set(xlabel="predicted click rate", ylabel="observed click rate")


def _lift(tenths: Mapping[str, np.ndarray], axes: Axes) -> None:
    filled = np.flatnonzero(tenths["weight"])
    rates = tenths["clicks"][filled] / tenths["weight"][filled]
    axes.bar(filled + 1, rates * tenths["weight"].sum() / tenths["clicks"].sum(), color=_BLUE)
    axes.axhline(1, color=_GREY, linestyle=":")
    axes.set(xlabel="tenth of the rows, highest scores first", ylabel="click rate over the mean")


def _bars(sizes: Mapping[str, float], meaning: str, axes: Axes) -> None:
    shown = list(sizes)[:_BARS]
    labels = ["".join(c if c.isprintable() else " " for c in name) for name in shown]
    labels = [n if len(n) <= _LABEL_LENGTH else n[: _LABEL_LENGTH - 1] + "…" for n in labels]
    axes.barh(-np.arange(len(shown)), [sizes[n] for n in shown], color=_BLUE, tick_label=labels)
    axes.locator_params(axis="x", nbins=4)
    axes.set(xlabel=meaning)
    axes.figure.subplots_adjust(left=0.08 + 0.0145 * max(map(len, labels)))
