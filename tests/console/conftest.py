import pytest

from tests.console.support import Tab, chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def tab(bridge, browser):
    """The console, logged in. The test fails if the page logged an error."""
    with Tab(bridge, browser) as tab:
        yield tab
        assert tab.errors == []
