"""The tools `list_skills` and `read_skill`. Each call looks at the disk, so a new skill shows at once."""

import asyncio
import difflib
import os
from typing import Annotated

from services.lib.runtime.text import one_line
from services.lib.tools import Args, Call, NotFound, Part, about, bind, tool
from services.lib.tools.paging import PAGE_BYTES, excerpt
from services.machine.tools.context import Machine
from services.machine.tools.skills.discovery import Skill, describe_files, find_skills, read_text

Offset = Annotated[int, about("In characters", ge=0)]


class ListArgs(Args):
    query: Annotated[str, about("Words to look for", max_length=400)] = ""
    offset: Offset = 0


class ReadArgs(Args):
    name: Annotated[str, about("From list_skills", max_length=400)]
    file: Annotated[str, about("In its folder; default SKILL.md")] = ""
    offset: Offset = 0


@tool("skills", read_only=True, idempotent=True)
async def list_skills(args: ListArgs, call: Call, machine: Machine) -> str:
    """Lists the owner's skills: instructions for kinds of task. Read a fitting one before you start."""
    dirs = machine.settings.now.skills.dirs
    skills = await asyncio.to_thread(find_skills, dirs, machine.path_rules(call.caller))
    if not skills:
        return f"No skills: no folder under {', '.join(dirs) or 'skills.dirs'} has a SKILL.md."
    lines = [f"{skill.name}: {skill.description}" for skill in skills]
    words = args.query.casefold().split()
    found = "\n".join(line for line in lines if all(word in line.casefold() for word in words))
    return excerpt(found, args.offset) or f"None of the {len(skills)} skills has all those words. Leave the query out."


@tool("skills", read_only=True, idempotent=True)
async def read_skill(args: ReadArgs, call: Call, machine: Machine) -> str:
    """Reads a skill's SKILL.md, or another file of that skill."""
    dirs = machine.settings.now.skills.dirs
    path_rules = machine.path_rules(call.caller)

    def read() -> str:
        skill = _named(args.name, find_skills(dirs, path_rules))
        text = read_text(skill, args.file or skill.file, path_rules)
        page = excerpt(text, args.offset)
        is_last = len(text[args.offset : args.offset + PAGE_BYTES + 1].encode()) <= PAGE_BYTES
        files = describe_files(skill, path_rules) if is_last and not args.file else ""
        return f"{page.rstrip()}\n{files}" if files else page or "The file is empty."

    return await asyncio.to_thread(read)


def _named(name: str, skills: list[Skill]) -> Skill:
    by_name = {os.path.basename(skill.folder).casefold(): skill for skill in skills}
    by_name |= {skill.name.casefold(): skill for skill in skills}
    if skill := by_name.get(name.strip().casefold()):
        return skill
    nearest = difflib.get_close_matches(name, [skill.name for skill in skills])
    hint = f"Did you mean {', '.join(nearest)}?" if nearest else "list_skills shows them."
    raise NotFound(f"No skill is named {one_line(name)!r}. {hint}")


async def install(machine: Machine) -> None:
    def offer() -> None:
        tools = bind(machine, list_skills, read_skill) if machine.settings.now.skills.enabled else []
        machine.toolbox.put("skills", Part(tools))

    offer()
    machine.settings.on_change(offer)
