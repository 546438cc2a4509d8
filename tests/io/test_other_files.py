"""Files that are not quite a table with a header: each is read, or its message names the cause."""

import pytest

import tfctr
from tests.helpers import quick_fit
from tfctr.io import open_log

ARFF = """% From a survey.
@RELATION clicks
@attribute 'the area' {north,'far, south'}
@attribute age numeric
@ATTRIBUTE label {0,1}

@data
'far, south',31,1
% Asked twice.
'it\\'s "here"', ?,0
"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            ARFF,
            {"the area": ["far, south", 'it\'s "here"'], "age": ["31", ""], "label": ["1", "0"]},
        ),
        (
            "ad::title::label\n7::Up, Up::1\n8::A: B::0\n",
            {"ad": ["7", "8"], "title": ["Up, Up", "A: B"], "label": ["1", "0"]},
        ),
        ("ad,label\na::1,1\nb::2,0\n", {"ad": ["a::1", "b::2"], "label": ["1", "0"]}),
        (
            "1 'first|user age:3 x |ad a\n\n-1 1.0 | b:0.5 |user y\n",
            {
                "label": ["1", "-1"],
                "user": ["age:3 x", "y"],
                "ad": ["a", ""],
                "features": ["", "b:0.5"],
            },
        ),
    ],
)
def test_they_are_read(tmp_path, text, expected):
    (tmp_path / "log.dat").write_text(text)
    log = open_log(tmp_path / "log.dat", label="label")
    (batch,) = log.batches(log.columns)
    assert {name: [own.text(0), own.text(1)] for name, own in batch.cells.items()} == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("31,north,1\n52,south,0\n", "has no header: its first row, '31,north,1', looks like data"),
        (
            "1::1::5::0\n2::7::3::1\n",
            "has no header: .* names the 4 columns, with the same separator",
        ),
        ("0,1,2\n5,a,1\n6,b,0\n", "has no column 'label'"),
        (
            "ad,label\na,clicked\nb,skipped\nc,skipped\n",
            "holds 'clicked' and 'skipped', and nothing",
        ),
        ("1 2.5 |user a\n", "row 1: .* is not a Vowpal Wabbit line .* name a column of weights"),
        ("@relation r\n@attribute a numeric\n@data\n{0 1}\n", "is an ARFF file, but a sparse one"),
    ],
)
def test_or_the_cause_is_named(tmp_path, text, message):
    (tmp_path / "log.dat").write_text(text)
    with pytest.raises(tfctr.InputError, match=message):
        quick_fit(tmp_path / "log.dat")
