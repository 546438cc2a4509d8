"""From a click log to a fitted model: phases, search, warm start, distribution."""
