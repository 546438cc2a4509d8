"""Which values that always mean a click show that their column was recorded after it."""

import numpy as np
import pytest

from tfctr.columns.roles import gives_label_away


@pytest.mark.parametrize(
    ("usual_values", "certain_rows", "expected"), [(1, 40, True), (8, 40, False), (8, 400, True)]
)
def test_a_rare_value_counts_only_in_a_column_that_otherwise_rests(
    usual_values, certain_rows, expected
):
    labels, codes = np.arange(20_000) % 2, np.arange(20_000) // 2 % usual_values
    codes[1 : 2 * certain_rows : 2] = usual_values
    assert gives_label_away(codes, 0.5, labels, np.ones(20_000)) == expected
