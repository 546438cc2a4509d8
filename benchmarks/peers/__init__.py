"""Each peer's tasks. They run in that peer's environment, without tfctr."""
