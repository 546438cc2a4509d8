"""This process's place among the workers. Reading it needs no TensorFlow."""

import json
import os
from typing import Any

from tfctr.errors import InputError


def cluster_config() -> tuple[dict[str, list[str]], str, int]:
    """TF_CONFIG's addresses by role, and this process's role and index."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        jobs = {role: list(own) for role, own in config.get("cluster", {}).items() if own}
        task: dict[str, Any] = config["task"] if jobs else {"type": "worker", "index": 0}
        role, index = task["type"], int(task["index"])
    except (ValueError, KeyError, AttributeError, TypeError) as error:
        raise InputError(f"TF_CONFIG is not a cluster and a task in JSON: {error!r}") from None
    if others := sorted({*jobs, role} - {"chief", "master", "worker"}):
        raise InputError(
            f"TF_CONFIG has the role {others[0]!r}, but tfctr uses no parameter server and no "
            "evaluator. Give it one chief and any number of workers."
        )
    # Kubeflow's older name for the chief.
    chiefs = jobs.pop("chief", []) + jobs.pop("master", [])
    if len(chiefs) > 1:
        raise InputError("TF_CONFIG has several chiefs or masters. Make all but one workers.")
    jobs |= {"chief": chiefs} if chiefs else {}
    role = role.replace("master", "chief")
    if jobs and not 0 <= index < len(jobs.get(role, ())):
        raise InputError(f"TF_CONFIG's task, {task['type']} {index}, is not in its cluster.")
    return jobs, role, index


def worker_role() -> tuple[int, bool]:
    """How many workers TF_CONFIG lists, and whether this is the one that writes."""
    jobs, role, index = cluster_config()
    leader = "chief" if "chief" in jobs else "worker"
    return max(sum(map(len, jobs.values())), 1), (role, index) == (leader, 0)
