import re
import shutil

import pytest


@pytest.fixture
def skills_dir(bridge):
    folder = bridge.user / ".claude" / "skills"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def make(folder, text=None, encoding="utf-8"):
    folder.mkdir(parents=True)
    text = text or f"---\nname: {folder.name}\ndescription: About {folder.name}\n---\nBody\n"
    (folder / "SKILL.md").write_bytes(text.encode(encoding))
    return folder


def test_nested_and_linked_skills_show_at_once_but_not_those_inside_a_skill(bridge, skills_dir, tmp_path):
    assert bridge.call("list_skills").startswith("No skills")
    make(make(skills_dir / "group" / "pdf") / "inner")
    (skills_dir / "linked").symlink_to(make(tmp_path / "far"))
    (skills_dir / "loop").symlink_to(skills_dir)
    (skills_dir / "dangling").symlink_to("nowhere")
    make(skills_dir / "other" / "pdf")
    assert bridge.call("list_skills") == "far: About far\npdf: About pdf\npdf-2: About pdf"
    assert bridge.call("list_skills", query="ABOUT far") == "far: About far"
    assert "Did you mean far" in bridge.call("read_skill", name="farr")


def test_front_matter_as_people_save_it(bridge, skills_dir):
    make(skills_dir / "a", "---\r\nname: a\r\ndescription: >\r\n  Café\r\n  menus\r\n---\r\n", "utf-8-sig")
    make(skills_dir / "b", "---\nname: b\ndescription: Café\n---\n", "utf-16")
    make(skills_dir / "c", "---\rname: c\rdescription: Use when: asked\r---\r")
    make(skills_dir / "d", "---\n[[[\n---\n")
    assert bridge.call("list_skills").splitlines() == [
        "a: Café menus",
        "b: Café",
        "c: Use when: asked",
        "d: (its front matter gives no description)",
    ]


def test_files_inside_are_read_in_pages(bridge, skills_dir):
    text = "".join(f"línea {number}\n" for number in range(3000))
    (make(skills_dir / "pdf") / "notes.md").write_text(text)
    assert bridge.call("read_skill", name="PDF").endswith("Body\n[Files for `file`: notes.md]")
    got, offset = "", 0
    while more := re.search(
        r"\[.*offset=(\d+)\]$", page := bridge.call("read_skill", name="pdf", file="notes.md", offset=offset)
    ):
        got, offset = got + page[: more.start()], int(more[1])
    assert offset and got + page == text


def test_nothing_outside_protected_or_sensitive_is_read(bridge, skills_dir):
    skill, keys = make(skills_dir / "pdf"), make(bridge.user / ".ssh")
    for path in (keys / "config", skills_dir / "beside.txt", skill / ".env"):
        path.write_text("SECRET")
    (skill / "out.md").symlink_to(keys / "config")
    (skill / "in.md").symlink_to(".env")
    (skills_dir / "keys").symlink_to(keys)
    (skills_dir / "fake").mkdir()
    (skills_dir / "fake" / "SKILL.md").symlink_to(keys / "SKILL.md")
    for file in ("../beside.txt", str(keys / "config"), "~/.ssh/config", "out.md", "in.md", ".env"):
        result = bridge.call("read_skill", name="pdf", file=file)
        assert result.failed and re.search("outside|sensitive", result), result
    assert ".ssh" not in bridge.call("list_skills")
    assert bridge.call("read_skill", name="fake").failed
