"""Every view, in Chromium, against a running bridge."""

import re

import pytest
from playwright.sync_api import expect

from services.lib.net.gateway_client import GatewayError
from tests.console.scene import SETTINGS, set_scene
from tests.console.support import SIZES, VIEWS
from tests.support.system import wait_until

__all__ = ["SETTINGS"]

MARKUP = "<img src=x onerror=alert(1)><b>"
TEXTS = ("edit_file", "pip install", "2**attempt", "Upgrade the", "reviewer", "blender", "read_file", "Roots")
LOADED = dict(zip(VIEWS, TEXTS, strict=True))


@pytest.fixture(scope="module", autouse=True)
def scene(bridge):
    set_scene(bridge)


def job_of(result):
    return re.search(r"job_\w+", result)[0]


@pytest.mark.parametrize(("width", "theme"), [("wide", "light"), ("phone", "dark")])
def test_each_view_passes_axe(tab, width, theme):
    tab.page.set_viewport_size(SIZES[width])
    tab.page.emulate_media(color_scheme=theme)
    opened = {"Activity": "edit_file", "Board": "Upgrade the", "Agents": "Connect an agent", "Tools": "local_shell"}
    for view in VIEWS:
        tab.open(view)
        expect(tab.page.get_by_role("main").get_by_text(LOADED[view]).first).to_be_visible()
        assert tab.faults() == [], view
        if view in opened:
            tab.choose(tab.page.get_by_role("button", name=opened[view]).first)
            assert tab.faults() == [], view
            tab.page.keyboard.press("Escape")


def test_an_edit_shows_as_a_diff_and_is_undone(bridge, tab):
    (file := bridge.root / f"{MARKUP}.txt").write_text("one\n")
    bridge.call("edit_file", path=file.name, old="one", new=MARKUP)
    tab.choose(tab.rows.filter(has_text=MARKUP))
    expect(tab.dialog.locator(".added")).to_have_text(f"+{MARKUP}")
    assert tab.page.locator("img[src=x]").count() == 0
    file.write_text("mine\n")
    tab.press("Undo")
    tab.sees("Undo in spite of this?")
    assert file.read_text() == "mine\n"
    tab.press("Undo anyway")
    wait_until(lambda: file.read_text() == "one\n")


def test_a_running_job_shows_its_output_and_stops(bridge, tab):
    job = job_of(bridge.call("local_shell", command="echo $((6 * 7))-up; sleep 600", background=True))
    tab.page.locator(".job", has_text="sleep 600").get_by_role("button").first.click()
    expect(tab.dialog.get_by_role("log")).to_contain_text("42-up")
    tab.press("Stop", tab.dialog)
    expect(tab.dialog.locator(".status")).to_have_text("stopped")
    assert "the owner stopped it" in bridge.call("get_job", id=job)


def test_approvals_show_what_would_run_and_take_each_answer(bridge, tab):
    def ask(command):
        return job_of(bridge.call("local_shell", command=command, network=True, background=True))

    tab.page.evaluate(
        "raised = []; Notification = class extends Notification { constructor(t) { super(t); raised.push(t) } }; 0"
    )
    before, job = len(bridge.json("approvals")), ask(f"echo '{MARKUP} \u202eok'")
    expect(tab.page).to_have_title(re.compile(rf"^\({before + 1}\)"))
    assert "asks to use local_shell" in tab.page.evaluate("raised.at(-1)")
    tab.open("Approvals")
    card = tab.page.locator("article", has_text=MARKUP)
    expect(card.locator("pre")).to_contain_text(re.compile(rf"{re.escape(MARKUP)} (U\+202E|\\u202e)ok"))
    card.get_by_label("Reason").fill("not today")
    tab.press("Deny", card)
    assert "not today" in wait_until(lambda: (got := bridge.call("get_job", id=job)).failed and got)

    job, card = ask("echo $((1 + 1))-went"), tab.page.locator("article", has_text="-went")
    card.get_by_label("Allow").select_option("3600")
    tab.press("Approve", card)
    wait_until(lambda: "2-went" in bridge.call("get_job", id=job))
    tab.press("Withdraw")
    wait_until(lambda: bridge.json("approvals", "--allowances") == [])


def test_a_task_is_added_answered_and_cancelled(bridge, tab):
    tab.open("Board")
    tab.press("Add task")
    tab.dialog.get_by_label("Instruction").fill(f"Mind {MARKUP}")
    tab.press("Add task", tab.dialog)
    tab.page.locator(".task", has_text=MARKUP).click()
    tab.dialog.get_by_label("Reply").fill("A note")
    tab.press("Add note")
    expect(tab.dialog.get_by_role("listitem").filter(has_text="A note")).to_be_visible()
    tab.press("Cancel task")
    expect(tab.dialog.locator(".status")).to_have_text("cancelled")
    tab.press("Close")
    tab.page.get_by_label("Message", exact=True).fill("Lunch is at noon")
    tab.choose(tab.page.get_by_role("button", name="Send", exact=True))
    expect(tab.page.get_by_role("listitem").filter(has_text="Lunch")).to_be_visible()
    assert MARKUP in bridge.call("get_tasks", status="cancelled")


def test_a_client_is_connected_and_revoked(bridge, tab):
    tab.open("Agents")
    tab.press("Connect an agent")
    tab.dialog.get_by_label("Label").fill("helper")
    tab.press("Show the steps")
    tab.dialog.get_by_role("button", name="Copy").first.click()
    tab.sees("Copied.")
    key = re.search(r"hwk_\w+", tab.page.evaluate("navigator.clipboard.readText()"))[0]
    assert "Tides" in bridge.call("read_file", key, path="README.md")
    tab.press("Done")
    tab.press("Revoke helper")
    tab.press("Revoke", tab.dialog)
    tab.sees("Revoked helper.")
    with pytest.raises(GatewayError, match="revoked"):
        wait_until(lambda: not bridge.call("get_status", key))  # until the gateway has heard of it
    tab.press("Create key")
    tab.dialog.get_by_label("Label").fill("script")
    tab.press("Create key", tab.dialog)
    expect(tab.dialog).to_contain_text("hawser login ")


def test_a_click_counts_though_its_row_changes_under_it(bridge, tab):
    keys = [bridge.key(label=label)["key"] for label in ("pressed", "beside")]
    tab.open("Agents")
    (revoke := tab.page.get_by_role("button", name="Revoke pressed")).hover()
    tab.page.mouse.down()
    for key in keys:
        bridge.call("get_status", key)
    expect(tab.page.locator("tr", has_text="beside")).not_to_contain_text("never")
    revoke.hover()
    tab.page.mouse.up()
    tab.sees("Revoke pressed?")
    expect(tab.page.locator("tr", has_text="pressed")).not_to_contain_text("never")


def test_servers_and_machines_are_restarted(bridge, tab):
    tab.open("Machines")
    expect(tab.page.get_by_role("row", name="blender")).to_contain_text("blender-mcp")
    tab.press("Restart notes")
    tab.sees("notes is ready.")
    before = len(bridge.records(kind="machine", outcome="connected"))
    tab.press("Reconnect")
    wait_until(lambda: len(bridge.records(kind="machine", outcome="connected")) > before)


def test_a_tool_runs_from_its_form_under_an_agents_rules(bridge, tab):
    tab.open("Tools")
    tab.page.get_by_role("button", name="read_file").click()
    tab.page.get_by_label("path").fill("src/client.py")
    tab.page.get_by_label(re.compile("^limit")).fill("1")
    tab.press("Run")
    expect(tab.page.locator("pre")).to_contain_text("import time")
    expect(tab.page.locator("pre")).not_to_contain_text("RETRIES")
    tab.page.get_by_label("path").fill("../outside.txt")
    tab.press("Run")
    expect(tab.page.locator(".tool .status")).to_have_text("refused")


def test_settings_are_checked_saved_and_applied(bridge, tab):
    config, draft = bridge.home / "config.yaml", bridge.home / "config.draft"
    draft.write_text("# mine\n" + config.read_text())
    draft.replace(config)
    tab.open("Settings")
    tab.page.get_by_role("textbox", name="Roots").fill("/no/such/folder")
    tab.press("Save")
    tab.sees("is not a folder")
    tab.press("Discard")
    tab.page.get_by_role("textbox", name="Sensitive files").fill("cache.py")
    tab.page.get_by_label("API key").fill("very-private")
    tab.press("Save")
    tab.sees("Saved, and in force.")
    wait_until(lambda: bridge.call("read_file", path="src/cache.py").failed)
    assert config.read_text().startswith("# mine\n") and "very-private" in config.read_text()
    tab.open("Tools")
    with tab.page.expect_response("**/api/settings") as shown:  # After a reload, the old page's could not be read.
        tab.open("Settings")
    assert "very-private" not in shown.value.text() + str(bridge.records())


def test_pause_and_resume_by_keyboard(bridge, tab):
    tab.page.keyboard.press("4")
    expect(tab.page.get_by_role("heading", level=1)).to_have_text("Board")
    tab.page.get_by_role("button", name="Pause").press("Enter")
    tab.sees("Paused.")
    assert "paused" in bridge.call("get_status")
    tab.page.keyboard.press("Enter")
    wait_until(lambda: not bridge.call("get_status").failed)


def test_a_link_works_once_and_logging_out_ends_the_login(tab):
    tab.press("Log out")
    tab.sees("Log in to Hawser")
    assert tab.faults() == []
    tab.page.goto(tab.link)
    tab.sees("already used")
    tab.errors[:] = [each for each in tab.errors if "401" not in each]  # A request may have been on its way.
