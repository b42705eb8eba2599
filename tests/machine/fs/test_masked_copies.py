"""What a masked copy keeps, and that no other value is in it. Every secret here is made up."""

import json
import tomllib
from urllib.parse import urlsplit

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from services.machine.fs.secrets.formats import masked_copy
from services.machine.fs.secrets.redacting import has_credentials, without_credentials
from services.machine.fs.secrets.values import mask_value, placeholder

SECRET = "hunter2"
TOKEN = "ghp_" + "Made0up" * 5
KEY = f"-----BEGIN PRIVATE KEY-----\nMIIE{SECRET}\n{SECRET}_x=\n-----END PRIVATE KEY-----"


def masked(name, text, by_name=True):
    return masked_copy(name, text.encode(), by_name).decode()


@pytest.mark.parametrize(
    "line",
    [
        *("DEBUG=True", "PORT=8000", "export NODE_ENV='production'", "EMPTY=", "USE_TOKEN=false", "A=${B}"),
        *("ALLOWED_HOSTS=localhost,127.0.0.1", "DATABASE_URL=sqlite:///db.sqlite3", "CACHE=redis://localhost:6379/0"),
        *("VITE_API_URL=https://api.example.com/v1", 'NEXT_PUBLIC_MAPS_KEY="pk.abc123"'),
    ],
)
def test_harmless_values_are_kept(line):
    assert masked(".env", f"{line}\n") == f"{line}\n"


@pytest.mark.parametrize(
    "text",
    [
        *(f"A={SECRET}", f"# OLD={SECRET}", f"DEBUG=1 # {SECRET}", f"A=#{SECRET}", f'A="x" {SECRET}', SECRET),
        *(f'A="one\n{SECRET}=1\n"', f"A='open\n{SECRET}=1", f"A=one\\\n{SECRET}=1", f"A={KEY}", KEY, f"{SECRET}=="),
        *(f"A=<<EOT\n{SECRET}=1\nEOT", f'A="""\n"{SECRET}\n{SECRET}=1"""', f"A=${{B:-{SECRET}}}", f"{TOKEN}=1"),
        *(f"DB=postgres://app:{SECRET}@localhost/db", f"DB=postgres://app:1/{SECRET}@localhost/db"),
        *(f"DB=redis://localhost?password={SECRET}", f"HOOK=https://{SECRET}.example.com/{SECRET}"),
        *(f"VITE_CLIENT_SECRET={SECRET}", f"MAIL={SECRET}@example.com", f"HOSTS=localhost,{SECRET}"),
        *(f"VITE_A=1 B={SECRET}", f"export VITE_A=1;export B={SECRET}", f'VITE_A="open\nB={SECRET}\nC="x"'),
        *(f"VITE_DIR=C:\\\nB={SECRET}", f"PUBLIC_DB=postgres://app:{SECRET}@db/shop"),
    ],
)
def test_no_other_value_is_kept(text):
    copy = masked(".env", f"PORT=80\n{text}\n")
    assert copy.startswith("PORT=80\n") and SECRET not in copy and TOKEN not in copy


@pytest.mark.parametrize("line", ["PASSWORD=postgres", "PIN=4821", "ACCOUNT=4821", "API_KEY=test"])
def test_a_value_that_only_looks_harmless_is_masked(line):
    assert line.partition("=")[2] not in masked(".env", line)


def test_a_placeholder_keeps_the_shape_and_follows_from_the_name_alone():
    url = urlsplit(mask_value("DB", f"postgresql+psycopg://app:{SECRET}@db.internal:5433/shop?ssl=1"))
    assert (url.scheme, url.password, url.port) == ("postgresql+psycopg", placeholder("DB"), 5433)
    assert url.hostname.endswith(".invalid")
    assert mask_value("CHAT_ID", "123456789").isdigit()
    assert mask_value("KEY", "a") == mask_value("KEY", "b" * 99) == placeholder("KEY") != placeholder("KEY_")
    assert len(placeholder("A")) >= 32


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_is_masked_however_it_was_saved(encoding):
    text = f"PORT=80\r\n# café\r\nA=é{SECRET}\r\n"
    assert masked_copy(".env", text.encode(encoding), True).decode(encoding) == (
        f"PORT=80\r\n\r\nA={placeholder('A')}\r\n"
    )


@pytest.mark.parametrize(
    ("name", "text", "parse"),
    [
        ("secrets.json", json.dumps({"db": {"port": 5432, "users": [SECRET], TOKEN: 1}}), json.loads),
        ("secrets.yml", f"db:  # {SECRET}\n  port: 5432\n  users:\n  - |\n    {SECRET}\n", yaml.safe_load),
        ("secrets.toml", f"[db]\nport = 5432\nusers = [\n'{SECRET}',\n]\n", tomllib.loads),
    ],
)
def test_structured_files_still_parse(name, text, parse):
    assert parse(masked(name, text)) == {"db": {"port": 5432, "users": [placeholder("users")]}}


def test_what_has_no_shape_is_empty():
    bomb = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
    texts = {"id_rsa": KEY, "a.pem": f"A=1\n{KEY}", ".netrc": f"password {SECRET}", "secrets.yml": bomb}
    texts |= {"secrets.json": "[" * 100_000, "secrets.toml": f"a = {SECRET}", ".env": f"A=1\0{SECRET}"}
    assert {masked(name, text) for name, text in texts.items()} == {""}


def test_source_code_keeps_all_but_its_credentials():
    code = f"import os\nDB = {{'HOST': 'db', 'PASSWORD': '{SECRET}'}}\nTOKEN = os.environ['T']\nGH = '{TOKEN}'\n"
    assert masked("local_settings.py", code, by_name=False) == (
        code.replace(SECRET, placeholder("PASSWORD")).replace(TOKEN, placeholder("token"))
    )


@pytest.mark.parametrize(
    "line",
    [
        f"url = https://me:{SECRET}@example.com/a.git",
        f"url = https://{TOKEN}@example.com/a.git",
        f'[url "https://x:{SECRET}@example.com/"]',
        f"extraheader = AUTHORIZATION: basic {SECRET}",
        f'helper = "!f() {{ echo password={SECRET}; }}; f"',
        f"//registry.example.com/:_authToken={SECRET}",
        f"define('DB_PASSWORD', '{SECRET}');",
        f"<password>{SECRET}</password>",
        f'<add key="ClearTextPassword" value="{SECRET}" />',
        f'DB_PASSWORD: str = "{SECRET}"',
        f'SECRET_KEY = (\n    "{SECRET}"\n)',
        f'TOKEN = """{SECRET}"""',
    ],
)
def test_credentials_in_free_text_are_masked(line):
    copy = without_credentials(line)
    assert has_credentials(line, ".npmrc") and SECRET not in copy and TOKEN not in copy
    assert copy.count('"') == line.count('"')


@pytest.mark.parametrize(
    "text",
    [
        *(
            "url = ssh://git@example.com/a.git",
            "_authToken=${NPM_TOKEN}",
            "token = read_token(path)",
            "sk-" + "a-" * 20,
        ),
        *('{"key": "cache-entry-12"}', "password: ask the admin", '"max_tokens": 4096', "signingkey = true"),
    ],
)
def test_ordinary_text_has_no_credentials(text):
    assert not has_credentials(text)


def test_a_quoted_credential_is_found_behind_a_prefix_and_not_in_an_entrys_name():
    assert SECRET not in masked("local_settings.py", f"A_KEY = b'{SECRET}'\nB_KEY = r'{SECRET}'", by_name=False)
    assert not has_credentials('<add key="public" value="https://example.com/index.json" />', "nuget.config")


def test_generated_code_has_no_credentials():
    code = "this.password = password;\nconst cacheKey = 'user:1234';\n// https://user:pass@example.com\n"
    assert not has_credentials(code, "index.js")
    assert has_credentials(f"{code}const apiKey = '{SECRET}-made-up';", "index.js")


@settings(derandomize=True, max_examples=150)
@given(
    st.text(" \t#=:\\'\"`$@/,.<[{-xé", max_size=8), st.text(" #=\\'\"`@/,}]", max_size=5), st.sampled_from(['"', ""])
)
def test_a_value_is_masked_whatever_surrounds_it(before, after, quote):
    assert SECRET not in masked(".env", f"A={quote}{before}{SECRET}{after}{quote}\nB={before}{SECRET}\n")
