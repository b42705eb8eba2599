"""The token bucket, by a clock that the test moves."""

from types import SimpleNamespace

import pytest

from services.lib.net import rate_limit
from services.lib.net.rate_limit import TokenBucket


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(rate_limit, "time", clock)
    return clock


def taken(bucket):
    return sum(bucket.take() for _ in range(100))


def test_a_burst_passes_and_then_the_rate_holds(clock):
    bucket = TokenBucket(per_sec=2, burst=5)
    assert taken(bucket) == 5
    clock.now += 1.5
    assert taken(bucket) == 3
    clock.now += 1000
    assert taken(bucket) == 5


def test_a_refusal_takes_nothing(clock):
    bucket = TokenBucket(per_sec=1, burst=5)
    assert not bucket.take(6)
    assert bucket.take(5)


@pytest.mark.parametrize(("burst", "at_once"), [(None, 30), (60, 60)])
def test_a_limit_by_the_minute(clock, burst, at_once):
    bucket = TokenBucket.per_minute(30, burst)
    assert taken(bucket) == at_once
    clock.now += 60
    assert taken(bucket) == 30


def test_a_debt_is_waited_off(clock):
    bucket = TokenBucket(per_sec=2, burst=1)
    assert [bucket.borrow() for _ in range(3)] == [0, 0.5, 1]
    clock.now += 1
    assert not bucket.take()
    clock.now += 0.5
    assert bucket.take()
