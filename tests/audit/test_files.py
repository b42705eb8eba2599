import os
import resource
import signal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nacl.signing import SigningKey

from bus_schema.audit import AuditRecord, SearchAudit
from services.audit import files
from services.audit.chain import Head, extend, sign_head, verify_head
from services.audit.log import Log
from services.audit.search import matches, page, search
from services.audit.verify import verify
from services.lib.tools import Failed

KEY = SigningKey(bytes(32))
DAY = 86_400
NOON = 1_798_891_200  # 2027-01-02


def entries(first, count, when=NOON, **fields):
    return [(f"{n}-0", AuditRecord(1, when, "call", call=f"c{n}", **fields)) for n in range(first, first + count)]


def problems(folder, witness=b""):
    return "\n".join(verify(folder, KEY.verify_key, witness).problems)


def calls(folder):
    return [record.call for record in search(folder, SearchAudit())][::-1]


@pytest.fixture
def days(tmp_path):
    """Three files of six lines, each in two batches."""
    log = Log(tmp_path, KEY)
    for batch in range(6):
        log.append(entries(1 + 3 * batch, 3, NOON + batch // 2 * DAY))
    assert not problems(tmp_path)
    return sorted(tmp_path.glob("audit-*"))


DAMAGE = {
    "edit": lambda lines, at: [*lines[:at], lines[at].replace(b'"call":"c', b'"call":"x'), *lines[at + 1 :]],
    "remove": lambda lines, at: lines[:at] + lines[at + 1 :],
    "cut": lambda lines, at: lines[:at],
    "tear": lambda lines, at: [*lines[:at], lines[at][:50]],
    "move": lambda lines, at: [*lines[:at], *lines[at + 1 :], lines[at]] if at < 5 else [lines[5], *lines[:5]],
    "repeat": lambda lines, at: lines[: at + 1] + lines[at:],
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("day", range(3))
@pytest.mark.parametrize("at", [0, 3, 5])
def test_damage_shows_and_a_restart_does_not_hide_it(days, tmp_path, damage, day, at):
    days[day].write_bytes(b"".join(DAMAGE[damage](days[day].read_bytes().splitlines(keepends=True), at)))
    assert problems(tmp_path)
    Log(tmp_path, KEY).append(entries(19, 2, NOON + 2 * DAY))
    assert problems(tmp_path)


@pytest.mark.parametrize(("day", "missing"), [(0, "1 to 6"), (1, "7 to 12"), (2, "13 to 18")])
def test_a_missing_day_is_named(days, tmp_path, day, missing):
    days[day].unlink()
    assert f"records {missing} are missing" in problems(tmp_path)


def test_a_chain_made_again_without_the_key_fails(days, tmp_path):
    days[0].write_bytes(extend(Head(), entries(1, 6, tool="other"), SigningKey(b"x" * 32))[0])
    assert "no valid signature" in problems(tmp_path)


def test_a_renamed_day_and_a_lost_head_show(days, tmp_path):
    days[0].rename(tmp_path / "audit-2026-05-05.jsonl")
    (tmp_path / "head.json").write_bytes(days[1].read_bytes().splitlines()[-1])
    assert "renamed" in problems(tmp_path)
    assert "head.json is missing or not signed" in problems(tmp_path)
    assert Log(tmp_path, KEY).findings[0][0] == "head_lost"


def test_the_witness_shows_a_folder_that_was_put_back(days, tmp_path):
    earlier = {path: path.read_bytes() for path in tmp_path.iterdir()}
    log = Log(tmp_path, KEY)
    log.append(entries(19, 2, NOON + 2 * DAY))
    for path, data in earlier.items():
        path.write_bytes(data)
    assert "records 19 to 20 are missing" in problems(tmp_path, log.signed_head)


@settings(max_examples=40)
@given(written=st.integers(0, 700), new_day=st.booleans())
def test_a_crash_at_any_byte_leaves_each_record_once(tmp_path_factory, written, new_day):
    folder, when = tmp_path_factory.mktemp("audit"), NOON + DAY * new_day
    log = Log(folder, KEY)
    log.append(entries(1, 2))
    with (folder / f"audit-2027-01-0{2 + new_day}.jsonl").open("ab") as file:
        file.write(extend(log.head, entries(3, 3, when), KEY)[0][:written])
    log = Log(folder, KEY)
    log.append(entries(1, 6, when)[int(log.head.entry.split("-")[0]) :])
    assert calls(folder) == [f"c{n}" for n in range(1, 7)]
    assert not problems(folder)


def test_a_full_disk_leaves_no_half_batch(tmp_path):
    log = Log(tmp_path, KEY)
    log.append(entries(1, 5))
    if not (child := os.fork()):
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
        try:
            log.append(entries(6, 50))
        except OSError:
            os._exit(7)
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    assert (len(calls(tmp_path)), problems(tmp_path)) == (5, "")


def test_a_clock_that_jumps_keeps_the_order(tmp_path):
    log = Log(tmp_path, KEY)
    for n, when in enumerate([NOON, NOON + 900 * DAY, NOON, NOON + DAY / 2, NOON + DAY / 2 - 1], 1):
        log.append(entries(n, 1, when))
    names = [file.path.name[6:-6] for file in files.day_files(tmp_path)]
    assert names == ["2027-01-02", "2029-06-20", "2027-01-02.2", "2027-01-03"]
    assert (calls(tmp_path), problems(tmp_path)) == (["c1", "c2", "c3", "c4", "c5"], "")


def test_old_days_go_verifiably(days, tmp_path):
    log = Log(tmp_path, KEY)
    log.remove(log.expired(1, NOON + 2 * DAY))
    assert [day.exists() for day in days] == [False, True, True]
    assert not problems(tmp_path)
    days[1].unlink()
    assert "records 7 to 12 are missing" in problems(tmp_path)


def test_days_that_go_while_it_verifies_are_no_fault(days, tmp_path, monkeypatch):
    log = Log(tmp_path, KEY)

    def remove_and_verify(*given):
        """Runs once the files are listed, and before they are read."""
        if old := log.expired(1, NOON + 2 * DAY):
            log.remove(old)
        return verify_head(*given)

    monkeypatch.setattr("services.audit.verify.verify_head", remove_and_verify)
    assert not problems(tmp_path) and not days[0].exists()


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "head.json").write_bytes(sign_head(Head(version=2), KEY))
    with pytest.raises(Failed, match="version 2"):
        Log(tmp_path, KEY)


TEXT = st.text('aB É"\\\n\u2028ß', max_size=5)


@settings(max_examples=60)
@given(st.lists(TEXT, min_size=1, max_size=12), TEXT)
def test_search_finds_what_a_plain_scan_finds(tmp_path_factory, monkeypatch, texts, wanted):
    monkeypatch.setattr(files, "BLOCK_BYTES", 200)
    folder, query = tmp_path_factory.mktemp("audit"), SearchAudit(wanted)
    written = [entries(n, 1, args={"path": text})[0] for n, text in enumerate(texts, 1)]
    Log(folder, KEY).append(written)
    assert [each.entry for each in search(folder, query)][::-1] == [n for n, each in written if matches(query, each)]


def test_pages_join_up_and_bring_the_other_half_of_a_call(days, tmp_path):
    Log(tmp_path, KEY).append([("19-0", AuditRecord(1, NOON + 2 * DAY, "result", call="c2", outcome="error"))])
    first = page(tmp_path, SearchAudit(limit=10))
    second = page(tmp_path, SearchAudit(limit=10, before=first.before))
    assert ([each.seq for each in first.records + second.records], second.before) == (list(range(19, 0, -1)), 0)
    assert [each.seq for each in page(tmp_path, SearchAudit(failed=True, whole_calls=True)).records] == [19, 2]
    assert len(page(tmp_path, SearchAudit(since=NOON + DAY, until=NOON + DAY + 1)).records) == 6
