import pytest

from runner.errors import SetupError
from runner.support import secrets


def test_a_scope_puts_back_what_was_there_before():
    with secrets.scope():
        secrets.provide("DLM_TEST_OUTER", "outer-value")
        with pytest.raises(KeyError), secrets.scope():  # noqa: PT012
            secrets.provide("DLM_TEST_OUTER", "changed")
            secrets.provide("DLM_TEST_INNER", "inner-value")
            address = secrets.without_password("https://me:word@host/a")
            raise KeyError
        assert secrets.value_of("DLM_TEST_OUTER") == "outer-value"
        assert not secrets.is_known("DLM_TEST_INNER")
        assert secrets.masked("outer-value changed inner-value") == "*** changed inner-value"
        with pytest.raises(SetupError, match="is not stored"):
            secrets.with_password(address)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("get https://me:word@host/a@b", "get https://me:***@host/a@b"),
        ("https://me:wo@rd@host/a", "https://me:***@host/a"),
        ("https://me@lab.example:word@host", "https://me@lab.example:***@host"),
        (f"https://aws:{'t' * 2000}@host", "https://aws:***@host"),
        ('["http://me:word@host","a@b"]', '["http://me:***@host","a@b"]'),
        ("ssh://git@host:22/a@v1", "ssh://git@host:22/a@v1"),
    ],
)
def test_the_whole_password_of_an_address_is_masked(text, shown):
    assert secrets.masked(text) == shown


@pytest.mark.parametrize("secret", [("--secret", "K=hunter2hunter2"), ("--secret=K=hunter2hunter2",)])
def test_an_error_about_another_option_does_not_quote_a_secret(dlm, secret):
    result = dlm("run", "--timeout", "hunter2hunter2", *secret)
    assert (result.status, "hunter2" in result.stderr, "--timeout" in result.stderr) == (2, False, True)
