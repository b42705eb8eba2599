import pytest

from tests.support.real_clients import ClaudeCode, Codex


@pytest.mark.parametrize("kind", [ClaudeCode, Codex])
def test_status(bridge, kind):
    (status,) = kind(bridge).connect(bridge.key()["key"]).run([("get_status", {})])
    assert "Machine local" in status
