"""This process's place among the workers. Reading it needs no TensorFlow."""

import json
import os

from tfctr.errors import InputError


def worker_role() -> tuple[int, bool]:
    """How many workers TF_CONFIG lists, and whether this is the one that writes."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        jobs = config.get("cluster", {})
        workers = len(jobs.get("chief", ())) + len(jobs.get("worker", ()))
        if workers < 2:
            return 1, True
        task, leader = config["task"], "chief" if "chief" in jobs else "worker"
        return workers, (task["type"], task["index"]) == (leader, 0)
    except (ValueError, KeyError, AttributeError, TypeError) as error:
        raise InputError(f"TF_CONFIG is not a cluster and a task in JSON: {error!r}") from None
