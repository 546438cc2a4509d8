"""A log with a history, a query and a vector, whose ads are described in a side table."""

import numpy as np
import pandas as pd

ADS = 40
_WORLD = np.random.default_rng(5)
TOPICS, LOOKS = np.arange(ADS) % 4, _WORLD.normal(size=(ADS, 6)).astype(np.float32)
PRICES = _WORLD.lognormal(size=ADS).round(2)


def ad_table():
    """It lacks the last three ads."""
    return pd.DataFrame(
        {
            "ad_id": [f"secret-ad-{n}" for n in range(ADS)],
            "brand": [f"secret-brand-{n % 9}" for n in range(ADS)],
            "tags": [[f"secret-tag-{(n * k) % 7}" for k in range(n % 4)] for n in range(ADS)],
            "price": PRICES,
            "look": list(LOOKS),
        }
    )[:-3]


def ad_log(rows, seed=0, longest=8):
    """Clicks are likelier for the topic of the last ad seen, for some words, and by `mood[0]`."""
    random = np.random.default_rng(seed)
    ads, moods = random.integers(ADS, size=rows), random.normal(size=(rows, 4))
    seen = [random.integers(ADS, size=size) for size in random.integers(1, longest + 1, rows)]
    words = random.integers(40, size=(rows, 3))
    logits = 3.0 * (TOPICS[[own[-1] for own in seen]] == TOPICS[ads]) + 2 * (words < 5).any(axis=1)
    logits += moods[:, 0] + LOOKS[ads, 0] - 2
    return pd.DataFrame(
        {
            "ad_id": [f"secret-ad-{n}" for n in ads],
            "seen": [[f"secret-ad-{n}" for n in own] for own in seen],
            "query": [" ".join(f"w{n}x" for n in own).capitalize() + "?" for own in words],
            "mood": list(moods),
            "label": (random.random(rows) < 1 / (1 + np.exp(-logits))).astype(int),
        }
    )
