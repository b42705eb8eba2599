import itertools

import pytest

from tests.support.machines import JoinedMachine

_numbers = itertools.count()


@pytest.fixture
def new_machine(tmp_path_factory):
    """Makes machines that have not logged in yet, and stops them afterwards."""
    made = []

    def make(bridge, settings=None, env=None, name=None):
        folder = tmp_path_factory.mktemp("machine")
        made.append(JoinedMachine(bridge, folder, name or f"laptop{next(_numbers)}", settings, env))
        return made[-1]

    yield make
    for machine in made:
        machine.stop()
