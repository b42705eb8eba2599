"""Pictures of each view in both themes and widths: `python -m tests.console.screenshots FOLDER [SECONDS]`."""

import itertools
import sys
import tempfile
from pathlib import Path

from tests.console.scene import SETTINGS, set_scene
from tests.console.support import SIZES, VIEWS, Tab, chromium
from tests.support.bridge import Bridge

CLICKS = {
    "Activity": "sed -i",
    "Changes": "sed -i",
    "Board": "Upgrade the HTTP",
    "Agents": "Connect an agent",
    "Tools": "local_shell",
}


def take(tab, folder):
    for (width, size), theme, view in itertools.product(SIZES.items(), ("light", "dark"), VIEWS):
        tab.page.set_viewport_size(size)
        tab.page.emulate_media(color_scheme=theme)
        tab.open(view)
        tab.page.mouse.move(0, 0)
        tab.page.wait_for_timeout(700)
        tab.page.screenshot(path=folder / f"{view.lower()}-{width}-{theme}.png")
        if view in CLICKS:
            tab.page.get_by_role("button", name=CLICKS[view]).first.click()
            tab.page.wait_for_timeout(500)
            tab.page.screenshot(path=folder / f"{view.lower()}-open-{width}-{theme}.png")
            tab.page.keyboard.press("Escape")


def main(folder, seconds=50):
    with tempfile.TemporaryDirectory(prefix="demo") as base, chromium() as browser:
        bridge = Bridge(base, SETTINGS)
        try:
            set_scene(bridge.start(), float(seconds))
            with Tab(bridge, browser) as tab:
                take(tab, Path(folder))
                print(*tab.errors, sep="\n")
        finally:
            bridge.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
