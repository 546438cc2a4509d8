"""LightGBM on past-only counts that are made by hand for each log."""

import lightgbm as lgb
import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score

from benchmarks.peers import common

PRIOR_ROWS = 20


def past_counts(ids, hours, labels, starts, half_life, prior):
    """Each row's id's impressions, click rate and age, as known when the row's period began."""
    shown, clicked = np.zeros((2, ids.max() + 1))
    first = np.full(len(shown), np.nan)
    columns = np.empty((len(ids), 3))
    edges = np.unique(starts)
    for start, end in zip(edges, [*edges[1:], hours.max()], strict=True):
        rows = starts == start
        own = ids[rows]
        rate = (clicked[own] + PRIOR_ROWS * prior) / (shown[own] + PRIOR_ROWS)
        columns[rows] = np.stack([shown[own], rate, hours[rows] - first[own]], axis=1)
        kept = 0.5 ** ((end - start) / half_life)
        weights = 0.5 ** ((end - hours[rows]) / half_life)
        shown = kept * shown + np.bincount(own, weights, len(shown))
        clicked = kept * clicked + np.bincount(own, weights * labels[rows], len(shown))
        np.fmin.at(first, own, hours[rows])
    return columns


def script(job):
    """The trees are fitted once. The counts move on at each period, through the test rows too."""
    train, test = pd.read_parquet(job.train), pd.read_parquet(job.test)
    log = pd.concat([train, test], ignore_index=True)
    hours = ((log.time - train.time.max().ceil("h")) / pd.Timedelta("1h")).to_numpy()
    starts = hours // job.hours * job.hours
    labels, prior = log.label.to_numpy(), train.label.mean()
    counts = [
        past_counts(pd.factorize(log[name])[0], hours, labels, starts, half_life, prior)
        for name, half_life in job.half_lives.items()
    ]
    item = next(iter(job.half_lives))
    met = [own in past for own, past in zip(log[item], log.history, strict=True)]
    plain = log.drop(columns=["label", "time", "history", *job.half_lives, *job.ignore])
    for name in plain.select_dtypes(exclude=["number", "bool"]):
        plain[name] = pd.factorize(plain[name].astype(str))[0]
    x = np.column_stack([*counts, met, plain.astype(float), log.time.dt.hour])
    cut, end = int(0.9 * len(train)), len(train)
    model = lgb.train(
        {"objective": "binary", "verbose": -1},
        lgb.Dataset(x[:cut], labels[:cut]),
        num_boost_round=1000,
        valid_sets=[lgb.Dataset(x[cut:end], labels[cut:end])],
        callbacks=[lgb.early_stopping(30, verbose=False)],
    )
    ctr = model.predict(x[end:])
    return {"auc": roc_auc_score(labels[end:], ctr), "log_loss": log_loss(labels[end:], ctr)}


if __name__ == "__main__":
    common.main(script=script)
