"""The console in a real browser."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest
from playwright.sync_api import expect, sync_playwright

from bus_schema.audit import AUDIT_VERSION, AuditRecord
from bus_schema.console import CONSOLE, MakeConsoleLink
from services.audit.chain import signing_key
from services.audit.log import Log
from tests.support.board_members import ask
from tests.support.system import need

AXE = Path(__file__).parents[2] / ".tools/node_modules/axe-core/axe.min.js"
VIEWS = ("Activity", "Approvals", "Changes", "Board", "Agents", "Machines", "Tools", "Settings")
SIZES = {"wide": {"width": 1360, "height": 860}, "phone": {"width": 390, "height": 800}}

expect.set_options(timeout=30_000)


@contextmanager
def chromium():
    program = need("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        yield browser
        browser.close()


def login_link(bridge):
    """What `hawser console` prints, without the cost of a process."""
    with ThreadPoolExecutor(1) as pool:  # Playwright has a loop of its own in this thread.
        return pool.submit(ask, bridge, CONSOLE, MakeConsoleLink()).result().render()


def call_records(numbers):
    """As reads of `f0.py`, `f1.py`… would leave them."""
    for number in numbers:
        both = {"call": f"n{number}", "tool": "read_file", "label": "busy"}
        yield AuditRecord(AUDIT_VERSION, time.time(), "call", args={"path": f"f{number}.py"}, **both)
        yield AuditRecord(AUDIT_VERSION, time.time(), "result", outcome="ok", duration_ms=2, **both)


def write_history(bridge, calls):
    """Puts so many earlier calls in the audit files of a bridge that has not started yet."""
    with mock.patch.dict(os.environ, HAWSER_HOME=str(bridge.home)):
        log = Log(bridge.home / "audit", signing_key())
    for start in range(0, calls, 5000):
        records = call_records(range(start, min(start + 5000, calls)))
        log.append([(f"1-{seq}", record) for seq, record in enumerate(records, 2 * start)])


class Tab:
    def __init__(self, bridge, browser, **options):
        permissions = ["clipboard-read", "clipboard-write", "notifications"]
        self.context = browser.new_context(viewport=SIZES["wide"], permissions=permissions, **options)
        self.page, self.errors = self.context.new_page(), []
        self.page.on("console", lambda said: said.type == "error" and self.errors.append(said.text))
        self.page.on("pageerror", lambda error: self.errors.append(error.stack))
        self.link = login_link(bridge)
        self.page.goto(self.link)
        self.rows, self.dialog = self.page.locator("button.row"), self.page.get_by_role("dialog").last
        self.page.get_by_role("navigation").wait_for()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.context.close()

    def open(self, view):
        self.page.get_by_role("navigation").get_by_role("link", name=view).click()
        expect(self.page.get_by_role("heading", level=1)).to_contain_text(view)

    def press(self, name, within=None):
        (within or self.page).get_by_role("button", name=name, exact=True).click()

    def choose(self, control):
        """By keyboard, for one that news can shift between a click's press and its release."""
        expect(control).to_be_visible()
        control.press("Enter")

    def sees(self, text):
        expect(self.page.get_by_text(text).first).to_be_visible()

    def faults(self):
        """What axe rates serious or critical, and content wider than the window."""
        if not self.page.evaluate("'axe' in window"):
            self.page.evaluate(AXE.read_text() if AXE.exists() else pytest.skip("needs axe-core"))
        found = self.page.evaluate("axe.run({resultTypes: ['violations'], preload: false})")["violations"]
        serious = [each for each in found if each["impact"] in ("serious", "critical")]
        too_wide = self.page.evaluate("document.documentElement.scrollWidth > innerWidth")
        return [(each["id"], each["nodes"][0]["html"], each["nodes"][0]["failureSummary"]) for each in serious] + [
            "too wide"
        ] * too_wide
