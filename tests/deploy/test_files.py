"""No container engine or service manager runs here, so each file of deploy/ is given to its own tool to check."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from services.launcher.workers import worker_names
from services.lib.config.layers import load
from tests.support.bridge import HAWSER
from tests.support.system import need

PROJECT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def deploy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project") / "deploy"
    shutil.copytree(PROJECT / "deploy", folder, ignore=shutil.ignore_patterns("private"))
    run(folder / "prepare", "https://bridge.test")
    return folder


@pytest.fixture(scope="module")
def services(deploy):
    command = need("docker-compose"), "-f", deploy / "compose.yaml", "--profile", "owner", "config", "--format", "json"
    return json.loads(run(*command).stdout)["services"]


def test_prepare_keeps_its_secrets_private_and_never_replaces_them(deploy):
    before = (deploy / "private" / "users.acl").read_text()
    assert (deploy / "private").stat().st_mode & 0o077 == 0
    assert len(set(re.findall(r"#[0-9a-f]{64}", before))) == before.count(" on ") > 0
    assert subprocess.run([deploy / "prepare", "https://bridge.test"], capture_output=True).returncode
    assert (deploy / "private" / "users.acl").read_text() == before


def test_compose_mounts_what_exists_and_publishes_only_caddy(services):
    mounts = [each for service in services.values() for each in service["volumes"] if each["type"] == "bind"]
    assert mounts and all(Path(each["source"]).is_file() and each["read_only"] for each in mounts)
    assert [name for name, service in services.items() if service.get("ports")] == ["caddy"]


def test_each_worker_gets_valid_settings_and_its_own_redis_user(deploy, services, monkeypatch):
    workers = [each for each in services.values() if (each.get("command") or [""])[0] == "worker"]
    assert {each["command"][1] for each in workers} == set(worker_names()) - {"console", "tunnel"}
    for service in workers:
        with monkeypatch.context() as patch:
            for name, value in service["environment"].items():
                patch.setenv(name, value.replace("/etc/hawser", str(deploy / "private")))
            settings, role = load(), service["command"][1]
        assert not settings.shell.enabled
        assert settings.redis_url is None if role == "machine" else settings.redis_url.startswith(f"rediss://{role}:")


def test_caddy_takes_its_file_and_dials_the_services_of_compose(deploy, services, tmp_path):
    env, config = {"HOME": str(tmp_path)} | services["caddy"]["environment"], ("--config", deploy / "Caddyfile")
    run(need("caddy"), "validate", *config, env=env)
    dialled = re.findall(r'"dial":"([\w-]+):', run(need("caddy"), "adapt", *config, env=env).stdout)
    assert set(dialled) == {name for name in services if name.startswith(("gateway", "hub"))}


def test_systemd_takes_the_units(deploy, tmp_path):
    for unit in (deploy / "systemd").iterdir():
        (tmp_path / unit.name).write_text(unit.read_text().replace("/opt/hawser/bin/hawser", HAWSER))
    wanted = re.findall(r"hawser@(\w+)\.service", (tmp_path / "hawser.target").read_text())
    assert set(wanted) == set(worker_names()) - {"tunnel"}
    assert all((deploy / "private" / f"{name}.env").exists() for name in wanted)
    units = tmp_path / "hawser.target", tmp_path / "hawser@gateway.service"
    assert "hawser" not in run(need("systemd-analyze"), "verify", *units).stderr


def test_the_image_has_all_that_its_wheel_needs_and_does_not_run_as_root(tmp_path):
    """Runs the Dockerfile's `pip install` on what .dockerignore lets through, less the dependencies."""
    source, dockerfile = tmp_path / "src", (PROJECT / "deploy" / "Dockerfile").read_text()
    for name in re.findall(r"^!(.+)", (PROJECT / ".dockerignore").read_text(), re.MULTILINE):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (PROJECT / name).is_dir() else shutil.copy)(PROJECT / name, source / name)
    words = shlex.split(re.search(r"bin/pip (install .*)", dockerfile)[1].replace(" /src", f" {source}"))
    run(need("uv"), "pip", *words, "--no-deps", "--target", tmp_path / "site", "--python", sys.executable)
    assert (tmp_path / "site" / "services" / "lib" / "bus" / "step.lua").exists()
    assert (tmp_path / "site" / "bin" / "hawser").exists()
    assert int(re.findall(r"^USER (\d+)$", dockerfile, re.MULTILINE)[-1]) > 0
