"""`tfctr-train --demo`: a made-up shop's log, and a tour of what its model can do."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from tfctr.dataset.clicklog import Sources
from tfctr.dataset.synthetic import demo_shop

if TYPE_CHECKING:
    from tfctr.run import Run

LABELS = ["click", "purchase"]
_ROWS_A_DAY = 8000
_DAYS = 2


def demo_sources() -> Sources:
    logs, ads = zip(*(demo_shop(_ROWS_A_DAY, day=day) for day in range(_DAYS)), strict=True)
    return Sources(pd.concat(logs, ignore_index=True), join=[ads[-1]])


def tour(run: Run) -> Iterator[str]:
    from tfctr.api import fit

    (today, ads), (tomorrow, _) = (demo_shop(_ROWS_A_DAY, day=_DAYS + later) for later in range(2))
    user = today.drop(columns=[*LABELS, "ad"]).iloc[-1:]
    candidates = ads[["ad"]][-100:].merge(user, how="cross")
    scores = pd.DataFrame(run.predict(candidates)).rename(columns={0: "ctr"})
    best = scores.assign(ad=candidates["ad"]).nlargest(3, "ctr")
    yield f"The best of 100 ads for user {user['user_id'].item()}, sent by their ids:"
    yield best.set_index("ad").round(4).to_string(index_names=False)

    reasons = run.explain(candidates.loc[best.index[:1]]).iloc[0]
    effects = reasons.filter(like="effect:").sort_values(key=abs, ascending=False)[:4]
    yield f"\nWhy {best['ad'].iloc[0]} comes first: what moves its logit most"
    yield ", ".join(f"{name.removeprefix('effect:')} {size:+.2f}" for name, size in effects.items())

    fresh = fit(today, warm_start=run, join=ads, epochs=2, verbose=False)
    before, after = (own.evaluate(tomorrow)["auc"] for own in (run, fresh))
    yield f"\nA warm start on day 3 would take the AUC on day 4 from {before:.4f} to {after:.4f}."
