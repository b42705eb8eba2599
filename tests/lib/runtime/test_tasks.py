"""Background tasks end with their owner, and one that the owner needs takes it down."""

import asyncio

import pytest

from services.lib.runtime.tasks import Tasks
from services.lib.tools import Failed


async def forever():
    await asyncio.Event().wait()


async def fail(error):
    raise error


async def clean_up_slowly(cleaned):
    try:
        await forever()
    finally:
        for _ in range(10):
            await asyncio.sleep(0)
        cleaned.append(True)


async def test_a_supervised_crash_ends_the_owner_with_the_plain_error():
    error = ValueError("broken")
    with pytest.raises(ValueError) as raised:
        async with Tasks() as tasks:
            tasks.supervise(fail(error))
            await forever()
    assert raised.value is error
    assert not asyncio.current_task().cancelling()


async def test_the_owners_own_error_stays_plain():
    with pytest.raises(KeyError):
        async with Tasks() as tasks:
            tasks.supervise(forever())
            await asyncio.sleep(0)
            raise KeyError


async def test_a_supervised_task_may_finish():
    async with Tasks() as tasks:
        assert await tasks.supervise(asyncio.sleep(0, "done")) == "done"
        assert await tasks.supervise(asyncio.sleep(0, "again")) == "again"


@pytest.mark.parametrize(("error", "has_traceback"), [(ValueError("broken"), True), (Failed("broken"), False)])
async def test_a_spawned_failure_is_logged_and_the_owner_goes_on(caplog, error, has_traceback):
    async with Tasks() as tasks:
        other = tasks.supervise(forever())
        await asyncio.wait([tasks.spawn(fail(error))])
        assert not other.cancelling()
    (record,) = caplog.records
    assert "broken" in record.message and bool(record.exc_info) == has_traceback


@pytest.mark.parametrize("ending", ["return", "crash", "cancellation"])
async def test_every_task_has_cleaned_up_when_the_block_is_left(ending):
    cleaned = []

    async def owner():
        async with Tasks() as tasks:
            tasks.supervise(clean_up_slowly(cleaned))
            tasks.spawn(clean_up_slowly(cleaned))
            await asyncio.sleep(0)
            if ending == "crash":
                tasks.supervise(fail(ValueError()))
                await forever()
            elif ending == "cancellation":
                asyncio.current_task().cancel()
                await forever()

    (outcome,) = await asyncio.gather(owner(), return_exceptions=True)
    expected = {"return": type(None), "crash": ValueError, "cancellation": asyncio.CancelledError}
    assert type(outcome) is expected[ending]
    assert cleaned == [True, True]


async def test_a_task_that_is_started_during_the_clean_up_ends_too():
    late = []

    async def start_another(tasks):
        try:
            await forever()
        finally:
            late.append(tasks.spawn(forever()))

    async with Tasks() as tasks:
        tasks.spawn(start_another(tasks))
        await asyncio.sleep(0)
    assert late[0].cancelled()


async def test_a_supervised_crash_during_the_clean_up_is_not_lost():
    async def crash_when_cancelled():
        try:
            await forever()
        finally:
            raise ValueError

    with pytest.raises(ValueError):
        async with Tasks() as tasks:
            tasks.supervise(crash_when_cancelled())
            await asyncio.sleep(0)
