"""What a column's name says about it."""

import re

_ID_WORDS = {"id", "ids", "uid", "uuid", "guid", "key", "code", "zip", "zipcode", "postcode", "sku"}
# Run together with "id", as in "userid". Any word would match "paid" and "bid" too.
_ID_STEMS = ("user", "item", "ad", "app", "site", "device", "product", "campaign", "creative")
_TIME_WORD = re.compile(r".*(time|stamp)|ts|dt|date|hour|epoch|(created|updated)(at)?|at")
_HISTORY_WORD = re.compile(r"hist(ory)?|seq(uence)?|recent|last|past|prev(ious)?|\w{3,}ed|clicks")
_USER_WORD = re.compile(r"(u|user|customer|member|visitor|session|device)(id)?")
_VALUE_WORD = re.compile(r"(val(ue)?|weight|wt|score)s?")


def words_of(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def is_named_as_time(name: str) -> bool:
    return any(map(_TIME_WORD.fullmatch, words_of(name))) and not is_named_as_id(name)


def is_named_as_history(name: str) -> bool:
    return any(map(_HISTORY_WORD.fullmatch, words_of(name)))


def is_named_as_rate(name: str) -> bool:
    return not {"ctr", "cvr", "rate", "ratio"}.isdisjoint(words_of(name))


def is_named_as_user(name: str) -> bool:
    return any(map(_USER_WORD.fullmatch, words_of(name)))


def is_named_as_values(name: str) -> bool:
    return any(map(_VALUE_WORD.fullmatch, words_of(name)))


def shared_words(first: str, second: str) -> set[str]:
    """What two names have in common, as `item_id` and `recent_items` have `item`."""
    ours, theirs = ({word.removesuffix("s") for word in words_of(n)} for n in (first, second))
    return (ours & theirs) - _ID_WORDS


def is_named_as_id(name: str) -> bool:
    words = words_of(name)
    return bool(words) and words[-1] in {*_ID_WORDS, *(f"{stem}id" for stem in _ID_STEMS)}
