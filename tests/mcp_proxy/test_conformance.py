"""The official conformance suite, aimed at Hawser with a fixture server behind it."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.mcp_proxy.support import fixture, npm_program, wait_for_tools
from tests.support.system import need


@pytest.mark.parametrize(
    ("revision", "flags", "scenarios"),
    [("2026-07-28", ["--stateless"], 37), ("2025-11-25", [], 30), ("2025-11-25", ["--stateless"], 30)],
)
def test_every_required_scenario_passes(new_bridge, tmp_path, revision, flags, scenarios):
    suite = npm_program("conformance")
    bridge = new_bridge({"servers": [fixture("fixture", "conformance", *flags, prefix="")]}).start()
    wait_for_tools(bridge, "test_simple_text")
    url = f"{bridge.url}/k/{bridge.key(allow='servers')['key']}/mcp"
    node = [need("node"), "--import", Path(__file__).with_name("patient_timers.mjs").as_uri()]
    done = subprocess.run(
        [*node, suite, "server", "--url", url, "--requirements", revision, "--output-dir", tmp_path],
        capture_output=True,
        text=True,
        timeout=170,
    )
    requirements = Path(suite).resolve().parents[1] / "requirements" / f"{revision}.yaml"
    required = yaml.safe_load(requirements.read_text())["server"]
    assert len(required) == scenarios
    faults = {}
    for name in required + ["http-custom-header-server-validation"] * (revision == "2026-07-28"):
        (path,) = tmp_path.glob(f"server-{name}-20*/checks.json")
        checks = json.loads(path.read_text())
        assert any(check["status"] == "SUCCESS" for check in checks), (name, checks)
        faults |= {check["id"]: check.get("errorMessage") for check in checks if check["status"] == "FAILURE"}
    assert not faults
    assert done.returncode == 0, done.stdout[-3000:]
