"""What a run's figures come to, in plain words."""

from collections.abc import Iterator, Sequence

from tfctr.evaluation.report.tables import Results
from tfctr.significance import auc_error

# In standard errors: 95% of the time, the truth is this near.
_MARGIN = 1.96
_CALIBRATED_WITHIN = 0.1


def verdict(results: Results) -> Iterator[str]:
    gate = results.get("gate", {})
    if gate.get("objections"):
        yield "Published by force." if gate["forced"] else "Not published."
    if gate.get("gain"):
        yield _compared(gate["gain"], f"version {gate['against']}", "the same rows")
    elif gate.get("against"):
        yield f"Not compared with version {gate['against']}."
    if results.get("gain"):
        yield _compared(
            results["gain"], "a constant", "test rows" if "test" in results else "validation rows"
        )


def concerns(results: Results) -> Iterator[str]:
    """What needs a look."""
    gate, valid, test = results.get("gate", {}), results["valid"], results.get("test")
    yield from (f"The gate objects that {text}." for text in gate.get("objections", ()))
    yield from (f"Accepted, as it has lasted: {text}." for text in gate.get("accepted", ()))
    if test and test["clicks"] and test["auc"] and valid["auc"]:
        ratio = test["predicted_over_observed"]
        if abs(ratio - 1) > max(_CALIBRATED_WITHIN, 3 / test["clicks"] ** 0.5):
            yield f"It predicts {ratio:.2f} times the clicks that the test rows hold."
        error = sum(auc_error(own["rows"], own["clicks"]) for own in (valid, test))
        if valid["auc"] - test["auc"] > max(0.03, _MARGIN * error):
            yield (
                f"Its AUC is {test['auc']:.4f} on test rows, against {valid['auc']:.4f} on "
                "validation rows. The two may differ in kind, or an input may leak the label."
            )
    yield from (f"Read as text: {own['remark']}." for own in results["columns"] if own["remark"])


def _compared(gain: Sequence[float], other: str, rows: str) -> str:
    size, margin = gain[0], _MARGIN * gain[1]
    word = (
        "Better" if size > margin else "Worse" if size < -margin else "Not clearly better or worse"
    )
    change = f"{abs(size):.2%} ± {margin:.2%} {'lower' if size >= 0 else 'higher'}"
    return f"{word} than {other}: on {rows}, its log loss is {change}."
