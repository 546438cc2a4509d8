"""Graph operations that take lists and text apart. Tokens that are not read cost little."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfctr.columns.lists import blank_tokens, escaped, respellings
from tfctr.columns.words import WORD_BREAKS
from tfctr.io.brackets import BRACKETED, UNBRACKETING
from tfctr.io.typed import LIST_MARK
from tfctr.layers.sparse import take
from tfctr.schema import Column

_NUMBER = r"([-+]?(?:\d{1,9}(?:\.\d{0,15})?|\.\d{1,15}))\d*([eE][-+]?\d{1,2})?"
_USUAL_TOKEN_BYTES = 32
_WHOLE = r"-?(?:0|[1-9]\d{0,15})(?:\.0)?"


class Tokens(NamedTuple):
    """Lists, cut or padded to one width.

    Attributes:
        items: A vector of text or of keys, so that padding costs no work. The last one is "".
        places: (lists, width) positions in `items`.
        scales: (lists, width), with 0 for padding. An empty list is the one token "".
    """

    items: tf.Tensor
    places: tf.Tensor
    scales: tf.Tensor


def split_lists(lists: tf.Tensor, column: Column, width: int) -> Tokens:
    """Each token's text, with the scale 1. A longer list loses its middle."""
    mark = " " if column.kind == "words" else column.separator
    if column.kind == "words":
        lists = _replaced(tf.strings.lower(lists, "utf-8"), WORD_BREAKS)
    elif column.max_tokens and column.kind != "weighted":
        lists = _unbracketed(lists, mark)
    lists = _replaced(lists, respellings(column))
    if len(mark.encode()) > 1:
        lists, mark = tf.strings.regex_replace(lists, escaped(mark), LIST_MARK), LIST_MARK
    # Each token then stands between two marks. Positions take a tenth of the room that pieces do.
    lists = tf.strings.regex_replace(tf.strings.join([mark, lists, mark]), *blank_tokens(mark))
    lists = _without_middles(lists, mark, width)
    text = tf.strings.reduce_join(lists, axis=0)
    marks = tf.cast(
        tf.reshape(tf.where(tf.io.decode_raw(text, tf.uint8) == ord(mark)), [-1]), "int32"
    )
    ends = tf.searchsorted(marks, tf.cumsum(tf.strings.length(lists)))[:, None]
    starts = tf.concat([[[0]], ends], 0)[:-1]
    slots, lengths = np.arange(width, dtype=np.int32), ends - starts - 1
    is_late = ((slots >= width // 2) & bool(column.max_tokens)).astype(np.int32)
    filled = slots < lengths
    chosen = tf.boolean_mask(starts + slots + is_late * tf.maximum(lengths - width, 0), filled)
    begins = take(marks, chosen) + 1
    tokens = tf.strings.substr(text, begins, take(marks, chosen + 1) - begins)
    counted = tf.cumsum(tf.reshape(tf.cast(filled, tf.int32), [-1]), exclusive=True)
    return Tokens(
        tf.concat([tf.strings.strip(tokens), [""]], 0),
        tf.where(filled, tf.reshape(counted, [-1, width]), tf.size(chosen)),
        tf.cast(tf.logical_or(filled, slots == 0), tf.float32),
    )


def _unbracketed(lists: tf.Tensor, separator: str) -> tf.Tensor:
    is_bracketed = tf.strings.regex_full_match(lists, BRACKETED)
    steps = [*UNBRACKETING, (LIST_MARK, blank_tokens(separator)[1])]
    return tf.cond(
        tf.reduce_any(is_bracketed),
        lambda: tf.where(is_bracketed, _replaced(tf.where(is_bracketed, lists, ""), steps), lists),
        lambda: lists,
    )


def _without_middles(lists: tf.Tensor, mark: str, width: int) -> tf.Tensor:
    """Very long lists as their two ends, wherever each of those holds over `width` tokens."""
    size, lengths = _USUAL_TOKEN_BYTES * (width + 2), tf.strings.length(lists)

    def shortened() -> tf.Tensor:
        starts = tf.zeros_like(lengths), tf.maximum(lengths - size, 0)
        ends = [tf.strings.substr(lists, start, tf.zeros_like(lengths) + size) for start in starts]
        unmarked = tf.strings.length(tf.strings.regex_replace(ends, escaped(mark), ""))
        are_enough = (lengths > 2 * size) & (size - tf.reduce_max(unmarked, axis=0) > width + 1)
        return tf.where(are_enough, tf.strings.join(ends), lists)

    return tf.cond(tf.reduce_any(lengths > 2 * size), shortened, lambda: lists)


def neighbours(tokens: Tokens) -> Tokens:
    """Each token joined with the next."""
    text, places, scales = tokens
    is_pair = tf.pad(scales[:, 1:], [[0, 0], [0, 1]]) > 0
    pairs = tf.concat([tf.strings.join([text[:-1], text[1:]], " "), [""]], 0)
    used = tf.logical_or(is_pair, np.arange(places.shape[1]) == 0)
    return Tokens(pairs, tf.where(is_pair, places, tf.size(text) - 1), tf.cast(used, tf.float32))


def ids_and_values(text: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Takes `id:value` tokens apart. One without a value has 1."""
    pattern = f"(?s)^(.*):{_NUMBER}$"
    return tf.strings.regex_replace(text, pattern, r"\1"), _values(text, pattern, r"\2\3")


def plain_values(text: tf.Tensor) -> tf.Tensor:
    return _values(text, f"^{_NUMBER}$", r"\1\2")


def whole_numbers(text: tf.Tensor) -> tf.Tensor:
    """Tokens as a float64 column of ids holds them: NaN for "", and infinity for other text."""
    others = tf.where(text == "", "nan", "inf")
    is_whole = tf.strings.regex_full_match(text, _WHOLE)
    return tf.strings.to_number(tf.where(is_whole, text, others), tf.float64)


def _values(text: tf.Tensor, pattern: str, number: str) -> tf.Tensor:
    has_value = tf.strings.regex_full_match(text, pattern)
    written = tf.where(has_value, tf.strings.regex_replace(text, pattern, number), "1")
    values = tf.clip_by_value(tf.strings.to_number(written, tf.float64), -1e30, 1e30)
    return tf.cast(values, tf.float32)


def _replaced(text: tf.Tensor, steps: Iterable[tuple[str, str]]) -> tf.Tensor:
    for pattern, replacement in steps:
        text = tf.strings.regex_replace(text, pattern, replacement)
    return text
