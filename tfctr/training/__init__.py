"""From a click log to a fitted model: planning, phases, warm start, distribution."""
