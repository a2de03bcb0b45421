from fnmatch import fnmatchcase

from hypothesis import given
from hypothesis import strategies as st

from runner.support.name_patterns import NamePatterns

names = st.text("ab.[]!", max_size=5)
patterns = st.lists(st.text("ab.*?[]!", min_size=1, max_size=5), max_size=12)


@given(patterns, st.lists(names, min_size=10))
def test_it_finds_what_trying_each_pattern_would(globs, texts):
    with_brackets, without = NamePatterns(globs, brackets=True), NamePatterns(globs, brackets=False)
    for name in texts:
        assert with_brackets.matching(name) == {one for one in globs if name == one or fnmatchcase(name, one)}
        assert without.matching(name) == {one for one in globs if fnmatchcase(name, one.replace("[", "[[]"))}


def test_a_name_is_tried_only_against_the_patterns_that_share_a_part_with_it():
    index = NamePatterns([form % number for number in range(1000) for form in ("Op%d.*", "*Case%d/*")], brackets=True)

    assert index.matching("Op7.Case12/fp16") == {"Op7.*", "*Case12/*"}
    assert len(index._compiled) == 2
