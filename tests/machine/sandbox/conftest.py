import pytest

from tests.support.system import need


@pytest.fixture(autouse=True, scope="session")
def bubblewrap():
    need("bwrap")
