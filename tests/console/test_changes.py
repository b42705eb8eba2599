"""The Changes view and a command's files in Activity, in Chromium, against a running bridge."""

import pytest
from playwright.sync_api import expect

from tests.support.system import wait_until

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def agent(bridge, request):
    """A key whose label no other test has."""
    label = request.node.name[5:30]
    return bridge.key(label=label) | {"label": label}


def show(tab, agent):
    tab.open("Changes")
    expect(tab.page.get_by_role("option", name=agent["label"])).to_be_attached()
    expect(tab.page.get_by_label("Agent")).to_have_value("")
    tab.page.get_by_label("Agent").select_option(agent["id"])


def undos(bridge):
    return [each for each in bridge.records(kind="call") if each["tool"].startswith("Undo")]


def test_one_file_one_call_and_everything_are_undone_once_each(bridge, tab, agent):
    bridge.call("local_shell", agent["key"], command="for name in a b c; do echo $name > $name; done")
    bridge.call("write_file", agent["key"], path="d", content="d\n")
    bridge.call("write_file", agent["key"], path="e", content="e\n")
    bridge.call("write_file", path="others", content="o\n")
    earlier = len(undos(bridge))
    show(tab, agent)
    tab.sees("3 calls · 5 files")

    def left():
        return "".join(name for name in "abcde" if (bridge.root / name).exists())

    tab.page.get_by_role("button", name="Undo a", exact=True).dblclick(delay=150)
    tab.sees("as before")
    # After a quick undo, the second click may land on the next file's button.
    tab.page.get_by_role("button", name="Undo b", exact=True).hover()
    tab.page.mouse.down(click_count=2)
    tab.page.mouse.up(click_count=2)
    assert left() == "bcde"
    tab.page.get_by_role("button", name="write_file d").click()
    tab.page.get_by_role("button", name="Undo this call").dblclick(delay=150)
    tab.sees("undone")
    assert left() == "bce"
    tab.page.get_by_role("button", name="Everything All").click()
    tab.press("Undo everything shown")
    bridge.call("write_file", agent["key"], path="unseen", content="u\n")
    tab.dialog.get_by_role("button", name="Undo", exact=True).dblclick(delay=150)
    tab.sees("1 call · 1 file")
    assert left() == "" and (bridge.root / "others").exists() and (bridge.root / "unseen").exists()
    assert len(undos(bridge)) == earlier + 3


def test_a_conflict_is_explained_before_anything_is_lost(bridge, tab, agent):
    (file := bridge.root / f"{MARKUP}.txt").write_text("one\n")
    bridge.call("edit_file", agent["key"], path=file.name, old="one", new=f"{MARKUP}\x1b[2J")
    bridge.call("write_file", agent["key"], path="beside", content="1")
    file.write_text("mine\n")
    show(tab, agent)
    tab.sees("was changed again later")
    expect(tab.page.locator(".added").first).to_have_text(f"+{MARKUP}ESC[2J")
    tab.press("Undo everything shown")
    tab.press("Undo", tab.dialog)
    tab.sees("changed again after")
    assert "write_file" not in tab.dialog.inner_text()
    tab.press("Cancel", tab.dialog)
    tab.page.get_by_role("button", name="Undo <img").dblclick(delay=150)
    expect(tab.dialog).to_contain_text(file.name)
    assert "--" not in tab.dialog.inner_text() and file.read_text() == "mine\n"
    assert tab.page.locator("img[src=x]").count() == 0 and tab.faults() == []
    tab.press("Undo anyway")
    wait_until(lambda: file.read_text() == "one\n")
    assert (bridge.root / "beside").exists()


def test_many_files_and_long_diffs_come_in_pages(bridge, tab, agent):
    command = "mkdir many; touch many/{100..219}; seq -f %0200g 300 > long; seq -s - 20000 >> long"
    bridge.call("local_shell", agent["key"], command=command)
    show(tab, agent)
    tab.press("Show more files")
    expect(tab.page.locator(".file")).to_have_count(121)
    for _ in range(4):
        expect(tab.page.locator("[aria-busy=true]")).to_have_count(0)
        tab.press("Show more lines")
    expect(tab.page.locator(".added").last).to_have_text("+" + "-".join(map(str, range(1, 20_001))))
    expect(tab.page.locator(".added")).to_have_count(301)


def test_a_command_in_activity_has_its_diff_and_undo_only_if_it_changed_something(bridge, tab, agent):
    (file := bridge.root / "ends").write_bytes(b"a\r\nb")
    bridge.call("local_shell", agent["key"], command="echo nothing-changes")
    bridge.call("local_shell", agent["key"], command=r"printf 'a\nb\n' > ends")
    tab.choose(tab.rows.filter(has_text="nothing-changes"))
    expect(tab.dialog).to_contain_text("Exit code")
    assert tab.dialog.get_by_role("button", name="Undo").count() == 0
    tab.page.keyboard.press("Escape")
    tab.choose(tab.rows.filter(has_text="> ends"))
    expect(tab.dialog.locator(".line")).to_have_text(["-aCR", "-b", "No line break at the end.", "+a", "+b"])
    assert tab.faults() == []
    tab.press("Undo")
    wait_until(lambda: file.read_bytes() == b"a\r\nb")


def test_a_secret_file_is_shown_only_when_asked_for(bridge, tab, agent):
    bridge.call("write_file", agent["key"], path=".env", content="TOKEN=made-up\n")
    show(tab, agent)
    tab.sees("Show this secret file")
    assert "made-up" not in tab.page.content()
    tab.press("Show this secret file")
    tab.sees("TOKEN=made-up")
