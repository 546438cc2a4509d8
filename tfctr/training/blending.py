"""Settles each member's share of a blend on the validation rows."""

import numpy as np

from tfctr.evaluation.validation import judge
from tfctr.models.blend import Blend
from tfctr.recipe import Recipe
from tfctr.schema import CLICK, Head
from tfctr.trained import scorer_of
from tfctr.training.cluster import Cluster
from tfctr.training.preparation import EncodedLog

_PICKS = 6
_JUDGED_ROWS = 60_000


def settle_shares(
    blend: Blend, rows: EncodedLog, position_biases: np.ndarray, recipe: Recipe, cluster: Cluster
) -> list[dict[str, float]]:
    """Returns each member's share and metrics for the first label. Each label has its own shares.

    Each starts with one vote, and further votes go one by one where they help most (Caruana et
    al. 2004). So no member ever falls silent for the days to come.
    """
    valid = rows.valid.take(slice(None, None, -(-len(rows.valid) // _JUDGED_ROWS)))
    heads, single = rows.features.heads, np.eye(len(blend.members))
    logits = scorer_of(blend, apart=True)(valid).reshape(len(valid), len(single), len(heads))

    def judged(votes: np.ndarray, head: Head) -> tuple[float, float]:
        mixed = np.tensordot(logits, votes / votes.sum(), (1, 0))
        return judge(mixed, position_biases, valid.labels, recipe, head)

    def shares_for(head: Head) -> np.ndarray:
        votes = np.ones(len(single))
        for _ in range(_PICKS * valid.labels.given(head).has_enough_clicks):
            votes += min(single, key=lambda vote: judged(votes + vote, head)[0])
        return votes / votes.sum()

    shares = cluster.as_on_chief(np.stack(list(map(shares_for, heads)), axis=1))
    blend.shares.assign(shares.astype(np.float32))
    return [
        dict(
            zip(("share", "val_loss", "val_auc"), (float(share), *judged(own, CLICK)), strict=True)
        )
        for share, own in zip(shares[:, 0], single, strict=True)
    ]
