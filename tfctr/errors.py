"""Failures that a user can act on. Commands print them without a traceback."""


class TfctrError(Exception):
    """A failure whose message names its cause and a remedy."""

    exit_status = 1


class InputError(TfctrError, ValueError):
    """Bad data, settings or usage."""

    exit_status = 2


class TrainingError(TfctrError, RuntimeError):
    """Training or export could not finish."""


class NotPublishedError(TfctrError):
    """A model was trained and kept, but may not replace the served one."""

    exit_status = 3
