"""A new bridge: empty views, and the tunnel, on a stand-in for cloudflared."""

from playwright.sync_api import expect

from tests.console.support import Tab
from tests.support.public_address import Edge
from tests.support.system import wait_until


def test_empty_views_say_what_to_do_and_a_tunnel_opens_and_drops(new_bridge, browser):
    edge = Edge(bridge := new_bridge())
    bridge.start("--root", str(bridge.root))
    with Tab(bridge, browser) as tab:
        for view, said in (
            ("Activity", "No agent has called yet"),
            ("Approvals", "Nothing waits for you"),
            ("Board", "No tasks yet"),
            ("Agents", "No agent has a key yet"),
            ("Settings", "Set by a flag"),
            ("Machines", "hawser servers import"),
        ):
            tab.open(view)
            tab.sees(said)
        tab.press("Open a tunnel")
        tab.press("Open tunnel")
        expect(tab.dialog).to_be_hidden()  # It has a banner too.
        expect(tab.page.get_by_role("banner")).to_contain_text(edge.address().removeprefix("https://"))
        assert tab.faults() == []
        tab.press("Drop tunnel")
        expect(tab.page.get_by_role("banner")).to_contain_text("this machine only")
        wait_until(lambda: not edge.processes())
        assert tab.errors == []
