import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from services.lib.config.editing import edit_config, set_values
from services.lib.config.home import config_path
from services.lib.config.layers import ConfigError, load

FILE = """\
# My bridge
shell:
    mode: auto  # for now
    allow:
      - "git status"  # harmless
      - make  # ours

# Files come next
files:
    access: read-write
"""


def test_only_the_named_value_changes():
    config_path().write_text(FILE)
    assert set_values({"shell.mode": "ask"}).shell.mode == "ask"
    assert config_path().read_text() == FILE.replace("auto ", "ask  ")


@given(st.lists(st.sampled_from(["git status", "make", "true", "no", "7z", "a: b", "/^x #/", "null", "1e3", "é"])))
def test_a_list_keeps_the_comments_of_what_stays(rules):
    config_path().write_text(FILE)
    set_values({"shell.allow": rules})
    text = config_path().read_text()
    assert load().shell.allow == tuple(rules)
    assert all(comment in text for comment in ("# My bridge", "# for now", "# Files come next"))
    assert ("# harmless" in text, "# ours" in text) == ("git status" in rules, "make" in rules)


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"# note\n",
        b"# note\nshell:\n",
        b"\xef\xbb\xbf# note\r\nShell:\r\n  Mode: auto\r\n",
        "# note\nshell: {mode: auto}\n".encode("utf-16"),
    ],
)
def test_files_as_people_save_them(data):
    config_path().write_bytes(data)
    set_values({"shell.mode": "ask"})
    assert load().shell.mode == "ask"
    assert (b"# note" in config_path().read_bytes()) == bool(data)
    assert (b"\r\n" in config_path().read_bytes()) == (b"\r\n" in data)


def test_json_stays_json():
    config_path().write_text('{\n\t"shell": {"mode": "auto"}}')
    edit_config(lambda document: document.setdefault("servers", []).append({"name": "a", "command": "b"}))
    assert json.loads(config_path().read_text()) == {
        "shell": {"mode": "auto"},
        "servers": [{"name": "a", "command": "b"}],
    }


def test_a_bad_value_saves_nothing():
    config_path().write_text(FILE)
    with pytest.raises(ConfigError, match="must be one of"):
        set_values({"files.access": "none", "shell.mode": "yolo"})
    assert config_path().read_text() == FILE


def test_none_restores_the_default_through_a_link(tmp_path):
    (tmp_path / "real.yaml").write_text("search:\n  api_key: abc  # mine\n")
    config_path().symlink_to(tmp_path / "real.yaml")
    assert set_values({"search.api_key": None}).search.api_key is None
    assert config_path().is_symlink()
    assert "abc" not in (tmp_path / "real.yaml").read_text()
