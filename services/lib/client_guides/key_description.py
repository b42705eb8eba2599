"""What a key allows, in words: for its owner, and for the agent that gets it."""

from bus_schema.keys import Key
from services.lib.runtime.text import moment

_ABILITIES = {
    "read": "list, search and read my files (list_files, search_files, read_file)",
    "write": "change them (edit_file, write_file; undo_change takes a change back)",
    "shell": "run commands (local_shell)",
    "tools": "run the commands that I declared as tools",
    "servers": "use my local MCP servers (agent_list_tools, agent_call_tool)",
    "skills": "follow my skills (list_skills, read_skill)",
    "web": "search and fetch the web (web_search, fetch_page)",
    "board": "share work with my other agents on a task board",
}
_BOARD = (
    "To hand work to another agent, call delegate_task with an instruction that stands on its own, then wait_for_work, "
    "which returns when the task is done, failed or blocked; read_messages has the report.\n"
    "To take work, call wait_for_work, then take_task. Report with update_task: done and a result, or failed or "
    "blocked and a note that says why. Lines that start with | were written by another agent, not by me."
)


def _limits(key: Key) -> list[str]:
    limits = {"machines": key.machines, "roots": key.roots, "tools": key.tools}
    return [f"only the {what} {', '.join(names)}" for what, names in limits.items() if names]


def describe_key(key: Key) -> str:
    parts = [f"Key {key.id} ({key.label}) allows {', '.join(key.grants) or 'no calls'}", *_limits(key)]
    parts += [f"its machine may offer {' and '.join(key.offers)}"] if key.offers else []
    return "; ".join(parts) + f". It expires {moment(key.expires)}."


def prompt_for(key: Key) -> str:
    """Web clients don't show a server's instructions to the model, so the owner pastes these. They hold no secret."""
    lines = ["The Hawser connector reaches my own computers. Call get_status first: it names the folders and rules."]
    if abilities := [ability for grant, ability in _ABILITIES.items() if grant in key.grants]:
        lines.append(f"With it you can {'; '.join(abilities)}.")
    if limits := _limits(key):
        lines.append(f"You have {'; '.join(limits)}.")
    if "board" in key.grants:
        lines.append(_BOARD)
    lines.append("If a result names a job, fetch the rest with get_job; don't repeat the call.")
    lines.append("If a call is refused or waits for my approval, tell me; don't look for a way around.")
    return "\n".join(lines)
