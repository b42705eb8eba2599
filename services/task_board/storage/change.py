"""One change to the board, collected in a step with its indexes and its event. Nothing here reads."""

import secrets
import time

import msgspec

from bus_schema.board import BoardChanged, Mail, Task, TaskNote
from bus_schema.codec import encode
from services.lib.bus import Step
from services.lib.bus.connection import Argument
from services.lib.tools import Refused
from services.task_board.model.rules import Actor
from services.task_board.storage.store import Head, Store, indexes

TASK_OVERHEAD = 1200
MAIL_OVERHEAD = 400


def mail_indexes(mail: Mail) -> list[str]:
    return ["mail-log", f"inbox:{mail.to}"]


class Change:
    def __init__(self, store: Store, step: Step, stored_head: bytes | None, capacity: int) -> None:
        self.store = store
        self.step = step
        self.now = time.time()
        self.head = msgspec.json.decode(stored_head, type=Head) if stored_head else Head()
        self.event = BoardChanged()
        self._stored_head = stored_head
        self._capacity = capacity
        self._written = False

    def write(self, command: str, name: str, *words: Argument) -> None:
        self._written = True
        self.step.write(command, self.store.key(name), *words)

    def require_room(self, size: int) -> None:
        if self.head.size + size > self._capacity:
            raise Refused(
                f"The board is full ({self._capacity >> 20} MiB). Finish or cancel tasks, which are cleared within a "
                "day, or ask the owner to raise redis_max_mb."
            )

    def put(self, old: Task | None, new: Task, grown: int = 0, *, quietly: bool = False) -> Task:
        """Stores a task whose texts have `grown` by so many bytes."""
        grown += 0 if old else TASK_OVERHEAD
        new = msgspec.structs.replace(new, size=new.size + grown, updated=new.updated if quietly else self.now)
        self.head.size += grown
        self.write("HSET", "tasks", new.id, encode(new))
        before = indexes(old) if old else {}
        after = indexes(new)
        for index in before.keys() - after.keys():
            self.write("ZREM", index, new.id)
        for index, score in after.items() - before.items():
            self.write("ZADD", index, score, new.id)
        if not quietly:
            self.event.tasks.append(new)
        return new

    def note(self, task: Task, author: Actor, text: str) -> Task:
        """Returns the task with one more note. The caller must still `put` it."""
        note = encode(TaskNote(author.name, author.key, self.now, text))
        self.write("RPUSH", f"notes:{task.id}", note)
        self.head.size += len(note)
        return msgspec.structs.replace(task, notes=task.notes + 1, size=task.size + len(note))

    def remove(self, task: Task) -> None:
        self.head.size -= task.size
        self.write("HDEL", "tasks", task.id)
        for part in ("instruction", "context", "result", "notes"):
            self.write("DEL", f"{part}:{task.id}")
        for index in indexes(task):
            self.write("ZREM", index, task.id)

    def send(self, sender: str, to: str, text: str, about: Task | None = None) -> Mail:
        self.head.mail += 1
        mail = Mail(self.head.mail, sender, to, self.now, text, *((about.id, about.status) if about else ()))
        self.head.size += len(text.encode()) + MAIL_OVERHEAD
        self.write("HSET", "mail", mail.id, encode(mail))
        for index in mail_indexes(mail):
            self.write("ZADD", index, mail.id, mail.id)
        if to not in self.event.inboxes:
            self.event.inboxes += (to,)
        return mail

    def remove_mail(self, mail: Mail) -> None:
        self.head.size -= len(mail.text.encode()) + MAIL_OVERHEAD
        self.write("HDEL", "mail", mail.id)
        for index in mail_indexes(mail):
            self.write("ZREM", index, mail.id)

    def finish(self) -> bytes | None:
        """Completes the step, and returns the head as it is stored once the step is applied."""
        self.step.expect(self._stored_head, "GET", self.store.key("head"))
        if not self._written:
            return self._stored_head
        self.head.revision = secrets.randbits(63)
        head = msgspec.json.encode(self.head)
        self.write("SET", "head", head)
        if self.event.tasks or self.event.inboxes:
            self.step.publish(self.event)
        return head
