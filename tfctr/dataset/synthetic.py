"""A made-up click log with planted interactions, for demos and tests."""

import collections

import numpy as np
import pandas as pd

from tfctr.metrics import sigmoid

_USERS, _ADS, _SITES, _TASTES = 600, 150, 30, 3
_NEW_EACH_DAY = 0.05
_HISTORY = 10
_DEVICES = np.array(["phone", "tablet", "desktop", "tv"])
_TOPICS = np.array(["sport", "music", "travel", "food", "games", "cars", "fashion", "science"])
_FIRST_DAY = pd.Timestamp("2025-01-06")


def demo_log(rows: int = 60_000, seed: int = 0, day: int = 0, shift: float = -2.0) -> pd.DataFrame:
    """One day of ad impressions, in time order, with the label in the column `label`.

    A click depends on each column, and on three pairs: user and ad, site and device, the user's
    interests and the ad's topic.

    Args:
        rows: How many impressions.
        seed: Draws other impressions from the same users and ads.
        day: Each day, a twentieth of the users and ads are new and every ad's appeal drifts.
        shift: Added to every logit; lower it for rarer clicks.
    """
    world, random = np.random.default_rng(2016), np.random.default_rng([seed, day])
    user, ad = _active(random, _USERS, day, rows), _active(random, _ADS, day, rows)
    user_traits = _traits(user, 1, 1 + _TASTES + len(_TOPICS))
    ad_traits = _traits(ad, 2, 3 + _TASTES)
    site = _active(random, _SITES, 0, rows)
    device = random.choice(len(_DEVICES), rows, p=[0.55, 0.15, 0.25, 0.05])
    price = np.round(random.lognormal(3, 0.9, rows), 2)
    past_clicks = random.geometric(0.2, rows) - 1
    seconds = np.sort(random.integers(0, 86_400, rows))
    interests = user_traits[:, -len(_TOPICS) :] > 0.6
    topic = ad % len(_TOPICS)

    turn = day * np.pi / 16
    logits = shift + 0.4 * user_traits[:, 0] + 0.3 * world.normal(size=_SITES)[site]
    logits += 0.6 * (np.cos(turn) * ad_traits[:, 0] + np.sin(turn) * ad_traits[:, 1])
    logits += 0.6 * (user_traits[:, 1 : 1 + _TASTES] * ad_traits[:, 3:]).sum(axis=1)
    logits += 0.5 * world.normal(size=(_SITES, len(_DEVICES)))[site, device]
    logits += 1.0 * interests[np.arange(rows), topic]
    logits += 0.3 * np.log1p(past_clicks) - 0.35 * (np.log(price) - 3) - 0.5
    logits += 0.3 * np.sin(2 * np.pi * seconds / 86_400)

    kinds, kind_of_row = np.unique(interests @ (1 << np.arange(len(_TOPICS))), return_inverse=True)
    lists = ["|".join(_TOPICS[(kind >> np.arange(len(_TOPICS))) & 1 > 0]) for kind in kinds]
    return pd.DataFrame(
        {
            "label": (random.random(rows) < sigmoid(logits)).astype(np.int64),
            "time": _FIRST_DAY + pd.to_timedelta(day * 86_400 + seconds, unit="s"),
            "user_id": 1000 + user,
            "interests": np.array(lists)[kind_of_row],
            "past_clicks": past_clicks,
            "device": _DEVICES[device],
            "site": np.char.add("site-", site.astype(str)),
            "ad": np.char.add("ad-", ad.astype(str)),
            "topic": _TOPICS[topic],
            "price": np.where(random.random(rows) < 0.03, np.nan, price),
        }
    )


def demo_shop(rows: int = 60_000, seed: int = 0, day: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A day of `demo_log` as a shop would keep it, and its table of ads, to join by `ad`.

    The log has the labels `click` and `purchase`, and the ads that the user has clicked that day.
    """
    log = demo_log(rows, seed, day).drop(columns=["topic", "price"])
    numbers = np.arange(round(_ADS * (1 + day * _NEW_EACH_DAY)))
    traits = _traits(numbers, 2, 3 + _TASTES)
    ads = pd.DataFrame({"ad": np.char.add("ad-", numbers.astype(str))})
    ads["topic"] = _TOPICS[numbers % len(_TOPICS)]
    ads["price"] = np.exp(3 - 0.6 * traits[:, 0] + 0.5 * traits[:, 2]).round(2)

    clicked: dict[int, list[str]] = collections.defaultdict(list)
    histories = []
    for user, ad, label in zip(log["user_id"], log["ad"], log["label"], strict=True):
        histories.append(clicked[user][-_HISTORY:])
        clicked[user] += [ad] * label
    prices = ads.set_index("ad")["price"][log["ad"]].to_numpy()
    buys = np.random.default_rng([seed, day, 1]).random(rows) < sigmoid(1.5 - np.log(prices))
    log = log.rename(columns={"label": "click"}).assign(clicked_ads=histories)
    log.insert(1, "purchase", log["click"] * buys)
    return log, ads


def _active(random: np.random.Generator, size: int, day: int, rows: int) -> np.ndarray:
    """Draws from the `size` things that are about on this day; some are far more common."""
    things = round(day * size * _NEW_EACH_DAY) + np.arange(size)
    popularity = np.exp(_traits(things, 3, 1)[:, 0])
    return random.choice(things, rows, p=popularity / popularity.sum())


def _traits(things: np.ndarray, stream: int, width: int) -> np.ndarray:
    """Hidden numbers that stay with each thing, whatever the day and the seed."""
    return np.random.default_rng(stream).normal(size=(things.max(initial=0) + 1, width))[things]
