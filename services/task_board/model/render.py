"""The board as a model reads it. What an agent wrote ends a line of the board's, or has `|` before each line."""

from collections.abc import Iterator

from bus_schema.board import EVERYONE, Mail, Task, TaskTexts
from services.lib.runtime.text import span, visible
from services.lib.tools.paging import PAGE_BYTES, fill_page

LONGEST_LINE = 2000
THEN_WAIT = " wait_for_work returns when it ends."


def quoted(text: str) -> Iterator[str]:
    """A line that is too long for a page goes on after `|+`."""
    for line in visible(text.replace("\r\n", "\n").rstrip("\n")).split("\n") if text else ():
        yield f"| {line[:LONGEST_LINE]}"
        for start in range(LONGEST_LINE, len(line), LONGEST_LINE):
            yield f"|+{line[start : start + LONGEST_LINE]}"


def counts_line(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {status}" for status, count in counts.items() if count) or "no tasks"


def task_facts(task: Task, now: float) -> str:
    facts = [
        f"{task.id} {task.status}",
        f"{'chat ' if task.thread else ''}from {task.sender}" + (f" for {task.to}" if task.to else ""),
        task.priority and f"priority {task.priority}",
        task.holder and f"{'held' if task.status in ('running', 'blocked') else 'taken'} by {task.holder}",
        task.status == "running" and f"lease {span(task.lease_ends - now)}",
        task.blocked_by and f"as {' '.join(task.blocked_by)} failed or was cancelled",
        task.status == "open" and task.waits_for and f"waits for {' '.join(task.waits_for)}",
        task.status == "running" and task.after and f"builds on {' '.join(task.after)}",
    ]
    return ", ".join(fact for fact in facts if isinstance(fact, str) and fact)


def task_line(task: Task, now: float) -> str:
    return f"{task_facts(task, now)} | {task.title}"


def task_lines(task: Task, texts: TaskTexts, now: float) -> Iterator[str]:
    yield task_facts(task, now)
    # A reason that a holder gave is the start of a note or of the result, which are shown anyway.
    own_reason = task.reason if task.status == "failed" and not task.holder else ""
    parts = [("Instruction", texts.instruction), ("Context", texts.context)]
    parts += [(f"Note by {note.author}", note.text) for note in texts.notes]
    parts += [("Why", own_reason), ("Output so far" if task.status == "running" else "Result", texts.result)]
    for heading, text in parts:
        if text:
            yield f"{heading}:"
            yield from quoted(text)


def task_page(task: Task, texts: TaskTexts, now: float, offset: int = 0, size: int = PAGE_BYTES) -> str:
    lines = list(task_lines(task, texts, now))
    page, more = fill_page(lines[offset:], size)
    if more:
        page.append(f"More: get_tasks with id {task.id} and offset {offset + len(page)}.")
    return "\n".join(page) or f"{task.id} has only {len(lines)} lines. Use a smaller offset."


def mail_text(mail: Mail) -> str:
    if mail.task:
        heading = f"{mail.task} is {mail.status}, says {mail.sender}"
        heading += f" (get_tasks with id {mail.task} has all of it)" if mail.text.endswith("…") else ""
    else:
        heading = f"From {mail.sender}{' to all' if mail.to == EVERYONE else ''}"
    return "\n".join([heading + (":" if mail.text else "."), *quoted(mail.text)])
