"""Checks on a machine that has logged in to a bridge elsewhere."""

from collections.abc import Iterator

from services.cli.doctor.finding import Finding
from services.lib.net.gateway_client import GatewayClient, GatewayError
from services.machine.joined.instance import log_path, read_state, supervisor_pid
from services.machine.joined.login import ASK_SEC, HOW_TO_JOIN, no_answer


def examine_login() -> Iterator[Finding]:
    client = GatewayClient.here(ASK_SEC)
    try:
        key = client.rest("GET", "/api/whoami")
    except GatewayError as error:
        detail = str(error) if error.status else no_answer(client.url, error)
        yield Finding("login", "fault", detail, HOW_TO_JOIN if error.status else "")
        return
    yield Finding("login", "ok", f"{client.url} knows this machine's key as {key['label']}")
    if not supervisor_pid():
        if key["offers"]:
            yield Finding("daemon", "warning", "It is not running.", "`hawser agent-shell` starts it.")
        return
    state = read_state()
    if trouble := state.get("trouble", "it is starting"):
        yield Finding("daemon", "fault", f"It is not connected: {trouble}", f"See {log_path()}.")
    else:
        yield Finding("daemon", "ok", f"connected as {state['name']}")
