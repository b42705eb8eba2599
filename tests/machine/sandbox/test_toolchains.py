"""Programs installed in the home work in the sandbox, which shows nothing else of it."""

import os
import subprocess
import sys

import pytest

from services.machine.sandbox.environment import clean_environment, without_credentials
from tests.support.bridge import Bridge
from tests.support.commands import script, sh

SECRET = "hunter2"
SETTINGS = {"shell": {"network": True, "env": ["WANTED", "GIVEN=yes"], "read": ["~/data"]}}
PROGRAMS = {
    ".pyenv/shims/shimmed": 'exec "$HOME/.pyenv/libexec/pyenv"',
    ".pyenv/libexec/pyenv": 'exec "$HOME/.pyenv/versions/3/bin/real"',
    ".pyenv/versions/3/bin/real": "echo pyenv",
    "builds/2/bin/real": "echo linked version",
    ".nvm/versions/node/v2/bin/node": "echo other version",
    ".nvm/versions/node/v1/lib/node_modules/pm/cli": 'cat "$(dirname "$(realpath "$0")")/../dependency"',
    ".cargo/bin/rustup": 'cat "$HOME/.rustup/settings.toml"',
    "Documents/tool.sh": "echo linked",
}
FILES = {
    ".nvm/versions/node/v1/lib/node_modules/dependency": "nvm\n",
    ".nvm/nvm.sh": 'nvm() { PATH="$HOME/.nvm/versions/node/$(cat ~/.nvm/alias/$2)/bin:$PATH"; }',
    ".nvm/alias/default": "v2",
    ".config/uv/uv.toml": f'[[index]]\nurl = "https://{SECRET}@uv.example.org/simple"\ndefault = true\n',
    ".rustup/settings.toml": "rust\n",
    "data/table.csv": "named\n",
    ".npmrc": f"registry=https://me:{SECRET}@npm.example.org/\n//npm.example.org/:_authToken={SECRET}\n",
    ".config/pip/pip.conf": f"[global]\nindex-url = https://{SECRET}@pypi.example.org/simple\n",
    **dict.fromkeys([".cargo/credentials.toml", "Documents/diary", ".local/share/app/token", "data/.env"], SECRET),
}
LINKS = {".nvm/versions/node/v1/bin/pm": "../lib/node_modules/pm/cli", ".local/bin/tool": "../../Documents/tool.sh"}
LINKS |= {".pyenv/versions/2": "../../builds/2"}


@pytest.fixture(scope="module")
def bridge(tmp_path_factory):
    env = {"WANTED": "here", "https_proxy": f"http://me:{SECRET}@proxy.example.org:3128", "API_TOKEN": SECRET}
    bridge = Bridge(tmp_path_factory.mktemp("bridge"), SETTINGS, env)
    for name in (*PROGRAMS, *FILES, *LINKS):
        (path := bridge.user / name).parent.mkdir(parents=True, exist_ok=True)
        if name in LINKS:
            path.symlink_to(LINKS[name])
        else:
            path.write_text(FILES.get(name) or f"#!/bin/sh\n{PROGRAMS[name]}\n")
            path.chmod(0o755)
    folders = (".pyenv/shims", ".nvm/versions/node/v1/bin", ".cargo/bin", ".local/bin", "")
    bridge.env["PATH"] = ":".join([*(str(bridge.user / each) for each in folders), "/usr/bin", "/bin"])
    try:
        yield bridge.start()
    finally:
        bridge.stop()


def test_programs_on_path_work(bridge):
    assert sh(bridge, "shimmed; pm; rustup; tool; cat ~/data/*.csv") == "pyenv\nnvm\nrust\nlinked\nnamed\n[exit 0]"
    assert "Read-only" in sh(bridge, "touch ~/.cargo/bin/planted")


def test_a_version_manager_can_choose_another_version(bridge):
    result = script(bridge, "~/.pyenv/versions/2/bin/real; . ~/.nvm/nvm.sh; nvm use default; node")
    assert result == "linked version\nother version\n[exit 0]"


def test_a_keys_own_crates_have_the_paths_of_the_owners(bridge):
    result = sh(bridge, "echo $CARGO_HOME; touch $CARGO_HOME/registry/own; ls /var/cache/cargo/registry")
    assert result == f"{bridge.user}/.cargo\nown\n[exit 0]"
    assert not (bridge.user / ".cargo/registry").exists()


def test_uv_knows_the_owners_index_without_a_network(bridge, monkeypatch):
    monkeypatch.setattr(os, "environ", bridge.env)
    offline = clean_environment((), network=False)
    assert offline["UV_DEFAULT_INDEX"] == "https://uv.example.org/simple"
    assert "https_proxy" not in offline


def test_nothing_else_of_the_home_shows(bridge):
    assert sh(bridge, f"grep -rls {SECRET} ~ /etc /run; env | grep -c {SECRET}").startswith("0\n[exit 1")


def test_package_sources_come_without_their_credentials(bridge):
    result = sh(bridge, "printenv https_proxy npm_config_registry PIP_INDEX_URL WANTED GIVEN").split()
    assert result[:5] == [
        "http://proxy.example.org:3128",
        "https://npm.example.org/",
        "https://pypi.example.org/simple",
        "here",
        "yes",
    ]


def test_a_projects_environment_finds_its_python(bridge):
    subprocess.run([os.path.realpath(sys.executable), "-m", "venv", "--without-pip", bridge.root / ".venv"], check=True)
    assert sh(bridge, ".venv/bin/python -m json.tool --help").endswith("[exit 0]")


def test_a_python_that_is_not_on_path_is_shown_with_its_library(bridge):
    prefix = bridge.user / ".local/share/uv/python/cpython-3"
    for name, text in {"bin/python3": f"#!/bin/sh\ncat {prefix}/lib/*/os.py", "lib/python3/os.py": "library"}.items():
        (prefix / name).parent.mkdir(parents=True)
        (prefix / name).write_text(text)
        (prefix / name).chmod(0o755)
    (bridge.root / "env/bin").mkdir(parents=True)
    (bridge.root / "env/pyvenv.cfg").write_text(f"home = {prefix}/bin\n")
    (bridge.root / "env/bin/python").symlink_to(prefix / "bin/python3")
    assert sh(bridge, "env/bin/python app.py") == "library\n[exit 0]"


def test_a_link_that_a_command_makes_widens_nothing(bridge):
    script(bridge, "mkdir -p venv/bin; ln -s ~/Documents/diary venv/bin/python")
    script(bridge, "echo home = ~/Documents > venv/pyvenv.cfg")
    assert "No such file" in sh(bridge, "cat venv/bin/python")


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("me:p@ss@proxy:1", "proxy:1"),
        ("https://a:b@x/s https://t@y/s", "https://x/s https://y/s"),
        ("https://a:b@x,direct", "https://x,direct"),
        ("https://x/@scope/", "https://x/@scope/"),
        ("name=https://a:b@x/s", "name=https://x/s"),
    ],
)
def test_credentials_are_cut_from_addresses(given, kept):
    assert without_credentials(given) == kept
