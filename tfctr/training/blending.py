"""Settles each member's share of a blend on the validation rows."""

import numpy as np

from tfctr.dataset.rows import Rows
from tfctr.evaluation.validation import judge
from tfctr.models.blend import Blend
from tfctr.recipe import Recipe
from tfctr.trained import scorer_of
from tfctr.training.cluster import Cluster

_PICKS = 6
_JUDGED_ROWS = 60_000


def settle_shares(
    blend: Blend, valid: Rows, position_biases: np.ndarray, recipe: Recipe, cluster: Cluster
) -> list[dict[str, float]]:
    """Returns each member's share and metrics.

    Each starts with one vote, and further votes go one by one where they help most (Caruana et
    al. 2004). So no member ever falls silent for the days to come.
    """
    valid = valid.take(slice(None, None, -(-len(valid) // _JUDGED_ROWS)))
    logits = scorer_of(blend, apart=True)(valid).reshape(len(valid), -1)
    votes, single = np.ones(len(blend.members)), np.eye(len(blend.members))

    def judged(own: np.ndarray) -> tuple[float, float]:
        return judge(logits @ own / own.sum(), position_biases, valid.labels, recipe)

    for _ in range(_PICKS * valid.labels.has_enough_clicks):
        votes += min(single, key=lambda vote: judged(votes + vote)[0])
    shares = cluster.as_on_chief(votes / votes.sum())
    blend.shares.assign(shares[:, None].astype(np.float32))
    return [
        dict(zip(("share", "val_loss", "val_auc"), (float(share), *judged(own)), strict=True))
        for share, own in zip(shares, single, strict=True)
    ]
