"""A diff, as git applies it in both directions."""

import os
import random
import tracemalloc
from contextlib import suppress

import pytest

from bus_schema.base import AGENT_GRANTS, OWNER, Caller
from bus_schema.diff import ListDiff, ReadDiff, Selection
from services.machine.tools.diff import part
from services.machine.undo.diff import contents, patch
from tests.support.diffs import diff_of, files_in, git_apply
from tests.support.file_fixtures import AGENT

OTHER = Caller("k_two", "two", AGENT_GRANTS)
SEEDS = int(os.environ.get("HAWSER_TEST_DIFFS", "12"))
LINES = "".join(f"line {number}\n" for number in range(30))
CONTENTS = [
    b"",
    b"\n",
    b"a",
    b"a\n",
    b"a\r\nb\r\n",
    b"a\r\nb",
    b"a\rb\r",
    b"\0\1\2" * 40,
    b"caf\xe9\n",
    b"-- a\n++ b\n",
]
CONTENTS += [b"\xef\xbb\xbfa\n", "a\nb\n".encode("utf-16"), LINES.encode(), LINES.replace("1", "one").encode()]
NAMES = ["a b", " a", "a ", 'q"q', "b\\s", "t\tt", "n\nn", "ü/é", "x\x1b[2J", "caf\udce9", "-", "c b/d b/e", "dev/null"]


async def both_ways(project, before, **chosen):
    after = files_in(project.root)
    found = await diff_of(project, **chosen)
    git_apply(found, project.root, "-R")
    assert files_in(project.root) == before, found
    git_apply(found, project.root)
    assert files_in(project.root) == after, found
    return found


async def test_any_content_becomes_any_other(project):
    pairs = [(old, new) for old in [None, *CONTENTS] for new in [None, *CONTENTS] if old != new]

    def fill(side):
        for number, pair in enumerate(pairs):
            (project.root / str(number)).unlink(missing_ok=True)
            if pair[side] is not None:
                project.put(str(number), pair[side])

    fill(0)
    before = files_in(project.root)
    await both_ways(project, before, call=await project.command(lambda: fill(1)))


async def test_odd_names_are_made_changed_renamed_and_deleted(project):
    def each(work):
        return lambda: [work(name) for name in NAMES]

    for work in (
        lambda name: project.put(name, f"{name!a}\n"),
        lambda name: project.put(name, b"\0" + os.fsencode(name)),
        lambda name: (project.root / name).chmod(0o755),
        lambda name: (project.root / name).rename(project.root / f"{name} 2"),
        lambda name: (project.root / f"{name} 2").unlink(),
    ):
        before = files_in(project.root)
        await both_ways(project, before, call=await project.command(each(work)))


@pytest.mark.parametrize("seed", range(SEEDS))
async def test_a_random_day_goes_back_and_forth(project, seed):
    chance = random.Random(seed)
    names = ["a", "b", "c", "d", "d/a", "d/b", "e", "e/a", "e/d", "e/d/a"]
    root = project.root

    def somewhere():
        return chance.choice(names)

    def act():
        path = root / somewhere()
        if any(folder.is_symlink() for folder in path.parents):
            return
        with suppress(OSError):
            match chance.randrange(6):
                case 0 | 1 if not path.is_symlink():
                    project.put(path, chance.choice(CONTENTS))
                case 2:
                    path.unlink()
                case 3:
                    path.rename(root / somewhere())
                case 4 if path.is_file():
                    path.chmod(chance.choice([0o644, 0o755]))
                case 5:
                    path.unlink(missing_ok=True)
                    path.symlink_to(chance.choice(["nowhere", "else where"]))

    for _ in range(15):
        act()
    before = files_in(root)
    await project.ok("write_file", path="first", content="1\n")
    for _ in range(chance.randrange(1, 30)):
        match chance.randrange(6):
            case 0:
                await project("write_file", path=somewhere(), content=f"{chance.random()}\n", append=True)
            case 1:
                await project("edit_file", path=somewhere(), old="line 5\n", new="five\n")
            case 2:
                await project("move_path", src=somewhere(), dst=somewhere(), overwrite=True)
            case 3:
                await project("delete_file", path=somewhere(), recursive=chance.random() < 0.3)
            case _:
                await project.command(lambda: [act() for _ in range(3)])
    for folder, _, _ in root.walk(top_down=False):  # No patch can say that an empty folder must give way to a file.
        with suppress(OSError):
            folder.rmdir()
    assert (await both_ways(project, before, key="one", size=chance.choice([40, 1 << 20]))).notes == []


async def test_a_link_moves_into_a_folder_that_takes_its_name(project):
    (project.root / "a").symlink_to("nowhere")
    before = files_in(project.root)
    await project.ok("move_path", src="a", dst="b")
    await project.ok("move_path", src="b", dst="a/a")
    await both_ways(project, before, key="one")


async def test_what_others_changed_between_and_since_is_left_out(project):
    def save(old, new):
        file.write_text(file.read_text().replace(old, new))

    file = project.put("f", LINES)
    await project.ok("edit_file", path="f", old="line 5\n", new="agent 5\n")
    save("line 6\n", "owner 6\n")
    await project.ok("write_file", path="f", content="agent's end\n", append=True)
    save("line 0\n", "owner 0\nand more\n")
    await project.ok("edit_file", OTHER, path="f", old="line 19\n", new="other 19\n")
    await project.ok("edit_file", path="f", old="line 20\n", new="")
    save("line 21\n", "line 21\nowner 21\n")
    await project.ok("move_path", OTHER, src="f", dst="g")
    theirs = LINES.replace("line 6", "owner 6").replace("line 0", "owner 0\nand more").replace("line 19", "other 19")
    found = await both_ways(project, {"g": (theirs.replace("21\n", "21\nowner 21\n").encode(), False)}, key=AGENT.key)
    assert (found.files["g"].added, found.files["g"].removed) == (2, 2)


async def test_a_line_that_both_changed_is_shown_in_parts_and_said(project):
    file = project.put("f", "one\n")
    first = await project.ok("edit_file", path="f", old="one", new="two")
    file.write_text("mine\n")
    assert "changed again later" in (await diff_of(project, key="one")).notes[0]
    await project.ok("edit_file", path="f", old="mine", new="three")
    found = await diff_of(project, key="one")
    assert b"-one\n+two\n" in found and b"-mine\n+three\n" in found and "in between" in found.notes[0]
    assert (await diff_of(project, call=first.call)).endswith(b"@@ -1,1 +1,1 @@\n-one\n+two\n")


async def test_what_was_taken_back_is_not_in_the_patch(project):
    await project.ok("write_file", path="kept", content="1\n")
    await project.ok("write_file", path="removed", content="1\n")
    undone = await project.ok("write_file", path="undone", content="1\n")
    await project.undo(undone.call)
    (project.root / "removed").unlink()
    found = await both_ways(project, {}, since=0)
    assert {name: each.status for name, each in found.files.items()} == {"kept": "new", "removed": "reverted"}
    assert list((await diff_of(project)).files) == ["removed"]
    assert list((await diff_of(project, since=0, paths=("kept",))).files) == ["kept"]


async def test_an_old_move_of_a_folder_names_the_files_that_it_had_then(project):
    for name in ("a/kept", "a/deleted", "a/left"):
        project.put(name, name)
    moved = await project.ok("move_path", src="a", dst="b")
    await project.ok("delete_file", path="b/deleted")
    await project.ok("write_file", path="b/later", content="1")
    await project.ok("move_path", src="b/left", dst="left")
    await project.ok("move_path", src="b", dst="c")
    files = (await diff_of(project, call=moved.call)).files
    assert {each.old_name: name for name, each in files.items()} == {
        f"a/{n}": f"b/{n}" for n in ("kept", "deleted", "left")
    }


async def test_the_paths_start_above_all_roots_and_at_a_repositorys_top(project):
    second = project.root / "repo" / "package"
    project.put("repo/package/f", "1\n")
    project.put("first/f", "1\n")
    project.git("init", "-q", "repo")
    await project.start(roots=[str(project.root / "first"), str(second)])
    before = files_in(project.root)
    for path in ("f", str(second / "f")):
        await project.ok("edit_file", path=path, old="1", new="2")
    assert (await both_ways(project, before, key="one")).base == str(project.root)
    git_apply(await diff_of(project, key="one", paths=(str(second),)), second, "-R")
    assert (second / "f").read_text() == "1\n"


@pytest.mark.parametrize("seed", range(3))
async def test_files_of_many_windows_keep_their_changes_small(project, monkeypatch, seed):
    monkeypatch.setattr(patch, "WINDOW_LINES", 50)
    chance = random.Random(seed)
    lines = [f"line {number}\n" for number in range(2000)]
    project.put("f", "".join(lines))
    before = files_in(project.root)
    at = chance.randrange(1000)
    lines[1500:1502], lines[at:at] = [], [f"new {number}\n" for number in range(300)]
    call = await project.command(lambda: project.put("f", "".join(lines)))
    file = (await both_ways(project, before, call=call)).files["f"]
    assert (file.added, file.removed) == (300, 2)


async def test_a_large_change_takes_little_memory_and_comes_in_pages(project, monkeypatch):
    for module in (contents, patch):
        monkeypatch.setattr(module, "MAX_WHOLE", 1 << 18)
    await part.install(project.machine)
    selection = Selection(await project.command(lambda: project.put("f", ("é" * 1000 + "\n") * 15_000)))
    about = (await project.send(ListDiff(selection, limit=0), OWNER)).reply
    tracemalloc.start()
    file = offset = size = 0
    while not file:
        page = await project.machine.toolbox.handle(
            project.new_call(ReadDiff(selection, about.version, 0, offset), OWNER)
        )
        file, offset, size = page.file, page.offset, size + len(page.data.decode())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert size > 15_000_000 and peak < 12 << 20


async def test_a_person_reads_utf_16_and_no_binary_data(project):
    project.put("wide", "a\n".encode("utf-16"))
    await project.ok("edit_file", path="wide", old="a", new="é" * 100)
    await project.command(lambda: project.put("image", b"\0\1"))
    found = await diff_of(project, exact=False, size=33, key="one")
    assert f"-a\n+{'é' * 100}\n" in "".join(page.decode() for page in found.pages)
    assert b"Binary files /dev/null and b/image differ" in found and found.files["image"].binary


@pytest.mark.parametrize("name", [".env", "local.cfg"])
async def test_no_agent_gets_a_diff_and_a_joined_machine_keeps_its_secrets(project, name):
    token = "ghp_" + "aB3x" * 9
    project.git("init", "-q")
    project.put(".gitignore", "*.cfg\n")
    call = await project.command(project.put(name, f"TOKEN={token}\n").unlink)
    found = await diff_of(project, call=call)
    assert token.encode() in found and found.files[name].secret
    assert (await project.send(ListDiff(Selection(call)))).outcome == "refused"
    project.machine.joined = True
    found = await diff_of(project, call=call)
    assert found == b"" and "is left out" in found.notes[0] and not found.files[name].removed


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        (ListDiff(Selection("nothing")), "No change is kept"),
        (ListDiff(Selection(key="nobody")), "no change by the key nobody"),
        (ListDiff(Selection(), start=-1), "none numbered -1"),
        (ReadDiff(Selection(), "earlier"), "Ask for it again"),
    ],
)
async def test_a_bad_request_is_explained(project, request_, words):
    await part.install(project.machine)
    await project.ok("write_file", path="f", content="1")
    assert words in await project.send(request_, OWNER)


async def test_a_large_deleted_folder_is_listed_file_by_file(project):
    for number in range(1100):
        project.put(f"big/{number % 10}/{number}", f"{number}\n")
    before = files_in(project.root)
    deleted = await project.ok("delete_file", path="big", recursive=True)
    assert len((await both_ways(project, before, call=deleted.call)).files) == 1100


async def test_a_change_that_may_be_the_owners_is_said_to_be(project):
    call, running = project.running("make", wrote=None)
    async with running:
        project.put("saved", "1\n")
    assert "may also be in the diff of saved" in (await diff_of(project, call=call)).notes[0]
