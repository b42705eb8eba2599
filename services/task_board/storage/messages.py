"""Messages. A reader sees those to its name and those to all, in one order, and has one position in it."""

import asyncio

from bus_schema.board import EVERYONE, Mail, MailPage, PostMail
from services.lib.bus import Delivery
from services.lib.tools.paging import fill_page
from services.task_board.model import render
from services.task_board.model.inputs import MAX_MESSAGE_BYTES, addressee, checked
from services.task_board.storage.board import Board
from services.task_board.storage.change import Change
from services.task_board.storage.store import Store

PAGE_MESSAGES = 50


async def post(board: Board, asked: PostMail, call: Delivery, agent: str = "") -> MailPage:
    checked("addressee", asked.to, required=True)
    actor = await board.actor(call, agent)
    to = addressee(asked.to)
    text = checked("message", asked.text, MAX_MESSAGE_BYTES, required=True)
    hint = await board.names.hint(to)

    async def decide(change: Change) -> MailPage:
        change.require_room(len(text))
        return MailPage([change.send(actor.name, to or EVERYONE, text)], text=f"Sent to {to or EVERYONE}.{hint}")

    return await board.answer(call, decide, reads=False)


async def unread(store: Store, name: str) -> tuple[list[Mail], int, bool]:
    """Returns the oldest unread messages, the position after them, and whether there may be more."""
    position = int(await store.read("HGET", "read", name) or 0)
    while True:
        ids = await _merged(store, name, f"({position}", "+inf", "BYSCORE")
        found = [mail for mail in await store.mail(ids[:PAGE_MESSAGES]) if _is_for(mail, name)]
        position = max(map(int, ids[:PAGE_MESSAGES]), default=position)
        more = len(ids) > PAGE_MESSAGES
        if found or not more:
            return found, position, more


async def read_new(change: Change, name: str) -> MailPage:
    found, position, more = await unread(change.store, name)
    page, cut = fill_page(map(render.mail_text, found))
    if found:
        change.write("HSET", "read", name, found[len(page) - 1].id if cut else position)
    last = ["More are unread: call read_messages again."] if cut or more else []
    return MailPage(found[: len(page)], text="\n".join(page + last) or f"No new messages for {name}.")


async def history(store: Store, name: str | None, offset: int) -> MailPage:
    """Returns the newest messages up to the one numbered `offset`: those for a name, or everybody's."""
    span = (offset or "+inf", 0, "BYSCORE", "REV")
    if name:
        ids = (await _merged(store, name, *span))[::-1]
    else:
        ids = await store.members("mail-log", *span, "LIMIT", 0, PAGE_MESSAGES + 1)
    found = [mail for mail in await store.mail(ids[:PAGE_MESSAGES]) if not name or _is_for(mail, name)]
    texts = list(map(render.mail_text, found))
    page = fill_page(texts)[0] if name else texts  # Only a model needs small pages.
    left_out = [mail.id for mail in found[len(page) :]] + list(map(int, ids[PAGE_MESSAGES:]))
    older = max(left_out, default=0)
    last = [f"Older: all with offset {older}."] if older else []
    return MailPage(found[: len(page)][::-1], older, text="\n".join(page[::-1] + last) or "No messages.")


async def _merged(store: Store, name: str, *span: str | int) -> list[str]:
    inboxes = (store.members(f"inbox:{to}", *span, "LIMIT", 0, PAGE_MESSAGES + 1) for to in (name, EVERYONE))
    return sorted([*ids for ids in await asyncio.gather(*inboxes)], key=int)


def _is_for(mail: Mail, name: str) -> bool:
    return mail.to == name or mail.sender != name
