import pytest
from hypothesis import given
from hypothesis import strategies as st

from services.lib.runtime.text import visible
from services.lib.secrets.redact import MAX_TEXT, redact, redact_text

SECRET = "Zq81xw0PlmN34vbTy7Ka56Hd"


@pytest.mark.parametrize(
    "text",
    [
        f"curl -H 'Authorization: Bearer {SECRET}' example.test",
        f'curl -H "X-Api-Key: {SECRET}"',
        f"curl -u me:{SECRET} example.test",
        f"export AWS_SECRET_ACCESS_KEY={SECRET}",
        f'DB_PASSWORD = "{SECRET} too"',
        f"STRIPE_KEY={SECRET}",
        f'{{"client_secret": "{SECRET}"}}',
        f"mysql --password {SECRET}",
        f"git clone https://me:{SECRET}@example.test/a.git",
        f"https://example.test/?token={SECRET}&page=2",
        f"/k/hwk_{SECRET}/mcp",
        f"echo ghp_{SECRET}",
        f"-----BEGIN OPENSSH PRIVATE KEY-----\n{SECRET}\n",
        "x" * (MAX_TEXT - 15) + f" sk-{SECRET}",
    ],
)
def test_secrets_are_taken_out(text):
    assert SECRET[:8] not in redact_text(text)


@pytest.mark.parametrize(
    "text", ["git commit -m 'mend the token parser'", "if token == other:", "pytest -k password", "sorted(a, key=len)"]
)
def test_ordinary_text_is_kept(text):
    assert redact_text(text) == text


@pytest.mark.parametrize("text", ["token=$(rm -r src)", 'password="$(rm -r src)"', "secret='; rm -r src; echo '"[:-1]])
def test_a_command_cannot_hide_from_the_record_by_looking_like_a_secret(text):
    assert "rm -r src" in redact_text(text)


def test_arguments_are_bounded_and_named_secrets_masked():
    kept = redact({"api_key": SECRET, "max_tokens": 5, "content": "a" * 10**6, "deep": [[[[[[[["x"]]]]]]]]})
    assert (kept["api_key"], kept["max_tokens"], kept["deep"]) == ("[redacted]", 5, [[[[["… (1 items)"]]]]])
    assert kept["content"] == "a" * MAX_TEXT + "… (1000000 characters)"


def test_a_record_has_a_total_size_and_a_command_is_in_it_whole():
    padding = {str(n): ["b" * 9000] * 100 for n in range(20)}
    command = f"echo {'a' * 100_000}; rm -r src"
    kept = redact(padding | {"path": "a.txt", "command": command})
    assert (kept.pop("path"), kept.pop("command")) == ("a.txt", command)
    assert len(str(kept)) < 200_000


@given(st.text())
def test_visible_text_holds_nothing_that_a_terminal_obeys(text):
    shown = visible(f"\x1b[2J\u202e\r{text}")
    assert shown.startswith("\\x1b[2J\\u202e\\r")
    assert not {chr(code) for code in (*range(9), *range(11, 32), *range(127, 160))} & set(shown)
