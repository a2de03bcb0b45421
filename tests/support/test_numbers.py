import pytest

from runner.support.numbers import AmbiguousNumber, doubtful_points, parse_number, uses_decimal_comma


@pytest.mark.parametrize("decimal_comma", [False, True])
@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1,234.5", 1234.5),
        ("1,234,567", 1234567),
        ("1.234,5", 1234.5),
        ("1\N{NO-BREAK SPACE}234,5", 1234.5),
        ("1'234.5", 1234.5),
        ("0,5", 0.5),
        ("0,123", 0.123),
        ("1234,567", 1234.567),
        ("\N{MINUS SIGN}1,5e3", -1500),
        ("1.234", 1.234),
        ("1,2,3", None),
        ("12,34.5", None),
        ("nan", None),
    ],
)
def test_numbers_with_one_reading(text, value, decimal_comma):
    assert parse_number(text, decimal_comma=decimal_comma) == value


def test_a_comma_before_three_digits_needs_knowledge():
    assert parse_number("1,234", decimal_comma=True) == 1.234
    with pytest.raises(AmbiguousNumber, match=r"could be 1234 or 1\.234"):
        parse_number("1,234")


@pytest.mark.parametrize(
    ("numbers", "delimiter", "expected"),
    [
        (["1,234"], ";", True),
        (["1,234"], "\t", False),
        (["1,234", "0,5"], "\t", True),
        (["1,234", "1,234.5"], ";", False),
    ],
)
def test_a_table_shows_what_its_commas_mean(numbers, delimiter, expected):
    assert uses_decimal_comma(numbers, delimiter) is expected


def test_a_point_is_doubtful_only_among_decimal_commas():
    assert doubtful_points(["1.234,5", "20.345", "7"], ";") == {"20.345"}
    assert doubtful_points(["20.345", "7"], ";") == set()
    assert doubtful_points(["1234,5", "20.345", "0.25"], ";") == set()
    assert doubtful_points(["1,5", "12.345"], ",") == set()
