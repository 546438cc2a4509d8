"""Where along a number the click rate changes."""

import heapq

import numpy as np

from tfctr.dataset.labels import Labels

_MOST_BUCKETS = 48
_FEWEST_ROWS = 10
# In log likelihood. The best of many places gains about 3 by chance.
_WORTHWHILE = 4.0


def click_rate_edges(numbers: np.ndarray, labels: Labels) -> np.ndarray:
    """The splits of a small decision tree on these finite numbers, each midway between two."""
    values, places = np.unique(numbers, return_inverse=True)
    weights = labels.weights / max(labels.mean(labels.weights), 1e-30)
    weights = weights * labels.impression_count / len(labels)
    terms = np.ones(len(places)), weights, weights * labels.clicks
    rows, shown, clicked = (np.cumsum([0, *np.bincount(places, term)]) for term in terms)
    usual = np.clip(labels.rate, 1e-9, 1 - 1e-9)

    def likelihood(start: np.ndarray | int, stop: np.ndarray | int) -> np.ndarray:
        clicks, total = clicked[stop] - clicked[start], shown[stop] - shown[start]
        rate = (clicks + usual) / (total + 1)
        return clicks * np.log(rate) + (total - clicks) * np.log1p(-rate)

    candidates: list[tuple[float, int, int, int]] = []

    def consider(start: int, stop: int) -> None:
        cuts = np.arange(start + 1, stop)
        cuts = cuts[np.minimum(rows[cuts] - rows[start], rows[stop] - rows[cuts]) >= _FEWEST_ROWS]
        gains = likelihood(start, cuts) + likelihood(cuts, stop) - likelihood(start, stop)
        if gains.max(initial=0) > _WORTHWHILE:
            heapq.heappush(candidates, (-gains.max(), cuts[gains.argmax()], start, stop))

    consider(0, len(values))
    edges: list[float] = []
    while candidates and len(edges) < _MOST_BUCKETS - 1:
        _, cut, start, stop = heapq.heappop(candidates)
        edges.append((values[cut - 1] + values[cut]) / 2)
        consider(start, cut)
        consider(cut, stop)
    return np.sort(edges)
