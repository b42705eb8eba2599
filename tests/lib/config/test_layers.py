import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from services.lib.config.editing import set_values
from services.lib.config.home import config_path
from services.lib.config.layers import ConfigError, load, parse
from services.lib.config.live import LiveSettings
from services.lib.config.settings import Settings

CLEAN = "shell:\n  mode: ask\n  allow: [git, café]\ngateway:\n  port: 9000\n"


def read(text, **variables):
    return parse(text if isinstance(text, bytes) else text.encode(), Path("config.yaml"), variables)


def test_variables_win_over_the_file_and_the_file_over_defaults():
    settings = read(CLEAN, HAWSER_SHELL__MODE="allowlist", HAWSER_SHELL__DENY="a, b c", HAWSER_HOME="/elsewhere")
    assert (settings.shell.mode, settings.shell.allow, settings.shell.deny) == (
        "allowlist",
        ("git", "café"),
        ("a", "b c"),
    )
    assert (settings.gateway.port, settings.gateway.host) == (9000, "127.0.0.1")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("shell", "Shell").replace("ask", "ASK").replace("9000", '"9000"').encode(),
        json.dumps(
            {"shell": {"mode": "ask", "allow": ["git", "café"]}, "gateway": {"port": 9000}}, indent="\t"
        ).encode(),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(saved):
    assert read(saved) == read(CLEAN)


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "shell:\n", "shell:\n  allow:\n"])
def test_nothing_means_the_defaults(text):
    assert read(text) == Settings()


def test_an_emoji_that_json_escaped_is_whole_also_after_an_edit():
    config_path().write_text(json.dumps({"files": {"roots": ["/srv/🔧"]}}))
    assert load().files.roots == set_values({"shell.mode": "ask"}).files.roots == ("/srv/🔧",)


def test_the_sandbox_stays_on_in_any_letter_case():
    assert (
        read("shell: {sandbox: Auto}").shell.sandbox == read("", HAWSER_SHELL__SANDBOX="AUTO").shell.sandbox == "auto"
    )


def test_words_stay_words_where_yaml_would_make_them_something_else():
    settings = read("shell: {deny: [yes, true, 7, 1.10], allow: git}\nservers: [{name: a, command: b, env: {N: 010}}]")
    assert (settings.shell.deny, settings.shell.allow) == (("yes", "true", "7", "1.10"), ("git",))
    assert settings.servers[0].env == {"N": "010"}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"files": {"roots": ["\\ud83d"]}}', "files.roots.0: has half of a pair"),
        ("shell: {sandbox: off}", "must be auto, none or a profile's path, not 'off'"),
        ("gateway: {public_url: bridge.example}", "with its scheme"),
        ("gateway: {public_url: 'https://bridge.example/mcp'}", "without /mcp"),
        ("gateway: {allowed_origins: [app.example]}", "a scheme and a host"),
        ("shell_hub: {public_url: hub.example}", "with its scheme"),
        ("files: {}\nshell:\n  mdoe: ask\n", r"config.yaml, line 3: shell.mdoe: no such setting. Did you mean 'mode'"),
        ("shell:\n  mode: never\n", r"line 2: shell.mode: must be one of"),
        ("gateway:\n\n  port: 99999\n", r"line 3: gateway.port: .*65535"),
        ("shell: {deny: [a]}\nshell: {deny: [b]}\n", r"line 2: shell: is given twice"),
        ("tools:\n  - name: a\n", r"line 2: tools.0: .*`command`"),
        ("shell:\n\tmode: ask\n", r"line 2: .*Indent with spaces"),
        ("- a\n", "must hold settings by name"),
        ("shell: {deny: [café]}".encode("cp1252"), "Save it as UTF-8"),
        ("shell: " + "[" * 100_000, "nested too deeply"),
        ("shell: &a {allow: [*a]}", "nested too deeply"),
        ("#" * (2 << 20), "over 1 MiB"),
        ("gateway: {port: 2027-13-45}", "line 1"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_fault_is_placed_and_explained(text, said):
    with pytest.raises(ConfigError, match=said):
        read(text)


def test_a_bad_variable_is_named():
    with pytest.raises(ConfigError, match=r"HAWSER_SHELL__MOD: shell.mod: no such setting. Did you mean 'mode'"):
        read("", HAWSER_SHELL__MOD="ask")
    assert read("", HAWSER_SHELL__MODE="Ask").shell.mode == "ask"


@given(
    st.lists(
        st.sampled_from(
            ["shell", "tools", "port", ": ", "\n", "  ", "- ", "[", "]", "{", "}", "&a ", "*a", "<<", "1", "!!int "]
        )
    )
)
def test_any_text_gives_settings_or_a_config_error(pieces):
    try:
        assert isinstance(read("".join(pieces)), Settings)
    except ConfigError as error:
        assert "config.yaml" in str(error)


def test_a_bad_edit_leaves_the_last_good_settings():
    config_path().write_text("shell: {mode: ask}")
    live = LiveSettings()
    config_path().write_text("shell: {mode: asks}")
    live.refresh()
    assert (live.now.shell.mode, "line 1" in live.problem) == ("ask", True)
    config_path().write_text("shell: {mode: allowlist}")
    live.refresh()
    assert (live.now.shell.mode, live.problem) == ("allowlist", "")
