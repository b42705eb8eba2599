"""Real package managers work on what the owner installed, and leave it working for the owner."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.support.bridge import Bridge
from tests.support.commands import job_in, script, sh
from tests.support.system import need


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def owner(bridge, line):
    done = subprocess.run(["bash", "-c", line], cwd=bridge.root, env=bridge.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def bridge(tmp_path_factory):
    offline = {"UV_OFFLINE": "1", "GOPROXY": "off", "pnpm_config_update_notifier": "false"}
    bridge = Bridge(tmp_path_factory.mktemp("bridge"), env=offline)
    programs = bridge.user / ".local/bin"
    programs.mkdir(parents=True)
    for name in ("uv", "pnpm", "go", "node", "mvn"):
        (programs / name).symlink_to(need(name))
    bridge.env["PATH"] = f"{programs}:/usr/bin:/bin"
    try:
        yield bridge.start()
    finally:
        bridge.stop()


def another_python(prefix):
    """A true Python at a path of its own, as a manager would install it."""
    program = prefix / "bin" / f"python{sysconfig.get_python_version()}"
    library = prefix / "lib" / program.name
    program.parent.mkdir(parents=True)
    library.mkdir(parents=True)
    shutil.copy(os.path.realpath(sys.executable), program)
    (prefix / "bin/python3").symlink_to(program.name)
    for each in Path(os.__file__).parent.iterdir():
        (library / each.name).symlink_to(each)
    for each in Path(sys.base_prefix).glob("lib/libpython*"):
        (prefix / "lib" / each.name).symlink_to(each.resolve())
    return program


def test_g13_uv_keeps_an_environment_below_the_folder_where_the_command_starts(bridge):
    assert sh(bridge, "true") == "[exit 0]"  # The sandbox is up before the environment exists.
    python = another_python(bridge.user / "sdk/python")
    write(bridge.root / "services/api", {"pyproject.toml": "[project]\nname = 'api'\nversion = '1'\n"})
    owner(bridge, f"cd services/api && uv sync -q --python {python}")
    (packages,) = bridge.root.glob("services/api/.venv/lib/*/site-packages")
    write(packages, {"installed.py": "import sys; print(sys.base_prefix)"})
    line = "(cd services/api && uv run -q python -m installed)"
    assert sh(bridge, line) == f"{python.parents[1]}\n[exit 0]"
    assert owner(bridge, line) == f"{python.parents[1]}\n"


def test_g13_an_environment_of_copies_finds_its_library(bridge):
    python = another_python(bridge.user / "other/python")
    owner(bridge, f"{python} -m venv --copies --without-pip .tox/lint")
    assert sh(bridge, ".tox/lint/bin/python -c 'import json; print(json.__file__)'").startswith(str(python.parents[1]))


def test_an_environment_that_an_agent_makes_with_uvs_python_works_for_the_owner(bridge):
    version = ".".join(map(str, sys.version_info[:3]))
    prefix = bridge.user / f".local/share/uv/python/cpython-{version}-linux-{os.uname().machine}-gnu"
    another_python(prefix)
    key = bridge.key()["key"]
    assert sh(bridge, "uv venv -q --managed-python made", key).startswith("[exit 0")
    assert owner(bridge, "made/bin/python -c 'import sys; print(sys.base_prefix)'") == f"{prefix}\n"
    assert "Read-only" in sh(bridge, f"touch {prefix}/bin/planted", key)


def pack(folder, name):
    manifest = json.dumps({"name": name, "version": "1.0.0"})
    source = write(folder / "sources" / name, {"package.json": manifest, "index.js": f"console.log('{name}')"})
    with tarfile.open(folder / f"{name}.tgz", "w:gz") as archive:
        archive.add(source, "package")


@pytest.mark.parametrize("first", ["owner", "agent"])
def test_g14_the_owner_and_an_agent_add_packages_with_pnpm_in_turn(bridge, first):
    web = write(bridge.root / f"web-{first}", {"package.json": "{}"})
    sides = ["owner", "agent"] if first == "owner" else ["agent", "owner"]
    for name, side in zip("abc", sides * 2, strict=False):
        pack(web, name)
        line = f"(cd {web} && pnpm add ./{name}.tgz)"
        if side == "owner":
            owner(bridge, line)
            continue
        before = sorted(bridge.user.glob(".local/share/pnpm/**"))
        assert "[exit 0" in (result := sh(bridge, line)), result
        assert sorted(bridge.user.glob(".local/share/pnpm/**")) == before
    assert owner(bridge, f"cd {web} && node -r a -r b -r c -e 0") == "a\nb\nc\n"
    assert not list(bridge.root.rglob(".pnpm-store"))


def test_a_first_pnpm_install_leaves_the_key_with_the_network_of_its_servers(bridge):
    for earlier in bridge.root.glob("web-*"):
        shutil.rmtree(earlier)
    key = bridge.key(label="server")["key"]
    job = job_in(sh(bridge, "sleep 600", key, background=True))
    network = sh(bridge, "readlink /proc/self/ns/net", key)
    pack(write(bridge.root / "site", {"package.json": "{}"}), "a")
    assert "[exit 0" in sh(bridge, "(cd site && pnpm add ./a.tgz)", key)
    assert sh(bridge, "readlink /proc/self/ns/net", key) == network
    bridge.call("stop_job", key, id=job)


def test_g14_a_store_in_an_unusual_place_is_found_by_the_projects_record(bridge):
    web = write(bridge.root / "unusual", {"package.json": "{}"})
    pack(web, "a")
    pack(web, "b")
    owner(bridge, "cd unusual && pnpm add --store-dir ~/disk/store ./a.tgz")
    result = sh(bridge, "(cd unusual && pnpm add ./b.tgz)", bridge.key(label="unusual")["key"])
    shutil.rmtree(web)
    assert "[exit 0" in result, result


def test_a_store_that_a_command_names_covers_and_shows_nothing(bridge):
    write(bridge.user, {"Documents/v11/diary": "private"})
    state = json.dumps({"storeDir": f"{bridge.user}/Documents/v11"}, indent=1)
    script(bridge, f"mkdir -p a/node_modules; touch a/pnpm-lock.yaml; echo '{state}' > a/node_modules/.modules.yaml")
    result = sh(bridge, "printenv pnpm_config_store_dir; ls ~/Documents", bridge.key(label="named")["key"])
    assert result.startswith(f"{bridge.user}/.local/share/pnpm/store\n") and "No such file" in result


def test_go_builds_with_the_modules_that_the_owner_downloaded_and_sees_no_others(bridge):
    for module in ("Words", "other"):
        go_mod = f"module example.com/{module}\n"
        versions = bridge.user / f"proxy/example.com/{module.replace('W', '!w')}/@v"
        write(versions, {"v1.0.0.mod": go_mod, "v1.0.0.info": '{"Version": "v1.0.0"}'})
        with zipfile.ZipFile(versions / "v1.0.0.zip", "w") as archive:
            archive.writestr(f"example.com/{module}@v1.0.0/go.mod", go_mod)
            archive.writestr(f"example.com/{module}@v1.0.0/words.go", "package words\nconst One = 1\n")
    write(bridge.root / "app", {"app.go": 'package app\nimport "example.com/Words"\nconst Two = 2 * words.One\n'})
    fetch = "GOFLAGS=-modcacherw GOPROXY=file://$HOME/proxy GONOSUMDB=example.com go"
    owner(bridge, f"{fetch} mod download example.com/other@v1.0.0")
    owner(bridge, f"cd app && go mod init app && {fetch} get example.com/Words@v1.0.0")
    listed = sh(bridge, "(cd app && go build -modcacherw) && ls $(go env GOMODCACHE)/cache/download/example.com")
    assert listed == "!words\n[exit 0]"


def test_maven_finds_what_the_owner_downloaded_and_can_not_change_it(bridge):
    parent = "<groupId>org.example</groupId><artifactId>parent</artifactId><version>1</version>"
    pom = "<project><modelVersion>4.0.0</modelVersion>{}<packaging>pom</packaging></project>"
    downloaded = ".m2/repository/org/example/parent/1/parent-1.pom"
    write(bridge.user, {downloaded: pom.format(parent), ".m2/settings-security.xml": "private"})
    write(bridge.root / "java", {"pom.xml": pom.format(f"<parent>{parent}</parent><artifactId>app</artifactId>")})
    assert "BUILD SUCCESS" in (result := sh(bridge, "mvn -B -f java validate")), result
    assert sh(bridge, "ls ~/.m2") == "repository\n[exit 0]"
    assert "Read-only" in sh(bridge, f"touch ~/{downloaded}")
