import pytest
from hypothesis import given
from hypothesis import strategies as st

from gitstate._util.paths import format_path, parse_path, step_matches
from gitstate.errors import InvalidInputError
from tests.encoding.support import exact, keys


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ((), ""),
        (("memory", "messages", 3, "content"), "memory.messages[3].content"),
        (("memory", "__interrupt__", -1, "größe"), "memory.__interrupt__[-1].größe"),
        (("memory", "3", "a.b", "*", ""), 'memory["3"]["a.b"]["*"][""]'),
        (("memory", "\x1b]\n\"'\u202e"), r"""memory["\x1b]\n\"'\u202e"]"""),
        (("memory", None, True, 1.0, ("]",), b"]"), """memory[None][True][1.0][("]",)][b']']"""),
    ],
)
def test_both_ways(path, text):
    assert format_path(path) == text
    assert exact(parse_path(text)) == exact(path)


@given(st.lists(keys | st.text() | st.floats() | st.uuids(), max_size=4))
def test_any_path_is_printable_and_can_be_pasted_back(path):
    text = format_path(path)
    assert text.isprintable()
    steps = parse_path(text)
    assert format_path(steps) == text
    assert all(step_matches(step, key) for step, key in zip(steps, path, strict=True))


@pytest.mark.parametrize(
    "text", ["a..b", "a.", "a[", "a[]", "a[b]", 'a["b]', "a[0]b", "a[[1]]", "a[f()]", "a[*]"]
)
def test_a_malformed_path_says_how_to_write_one(text):
    with pytest.raises(InvalidInputError, match=r"memory\.messages\[3\]"):
        parse_path(text)


def test_only_unquoted_stars_are_wildcards():
    star, suffix, literal = parse_path('[*].*_id["*"]', wildcards=True)
    assert step_matches(star, 3) and step_matches(suffix, "run_id")
    assert not step_matches(suffix, "run_ids") and not step_matches(literal, "a")
