"""Adding and changing tasks for a call, and the typed requests of the owner and other workers."""

from bus_schema.board import (
    AddTask,
    ChangeTask,
    ListMail,
    ListTasks,
    MailPage,
    PostMail,
    ShowTask,
    TaskPage,
    TaskShown,
)
from services.lib.bus import Delivery
from services.lib.tools import Toolbox
from services.task_board.api import views
from services.task_board.model import render, rules
from services.task_board.model.inputs import addressee, task_id
from services.task_board.storage import messages as mail
from services.task_board.storage import tasks
from services.task_board.storage.board import Board
from services.task_board.storage.change import Change


async def add_task(board: Board, call: Delivery, asked: AddTask, agent: str = "") -> TaskShown:
    actor = await board.actor(call, agent)
    hint = await board.names.hint(addressee(asked.to))

    async def decide(change: Change) -> TaskShown:
        task = await tasks.add(change, actor, asked)
        then = f" {task.reason}" if task.reason else render.THEN_WAIT
        return TaskShown(task, text=f"{task.id} is {rules.standing(task)}.{hint}{then}")

    return await board.answer(call, decide, reads=bool(asked.after))


async def change_task(board: Board, call: Delivery, asked: ChangeTask, result: str = "", agent: str = "") -> TaskShown:
    actor, id = await board.actor(call, agent), task_id(asked.id)

    async def decide(change: Change) -> TaskShown:
        task = await board.store.task(id)
        task = await tasks.update(change, actor, task, asked.status, asked.note, result, board.lease_sec)
        return TaskShown(task, text=f"{'' if asked.status else 'Noted. '}{id} is {rules.standing(task)}.")

    return await board.answer(call, decide)


def install(board: Board, toolbox: Toolbox) -> None:
    async def list_tasks(asked: ListTasks, call: Delivery) -> TaskPage:
        board.require_enabled()
        return await views.listing(board, asked.status, asked.offset)

    async def show_task(asked: ShowTask, call: Delivery) -> TaskShown:
        board.require_enabled()
        return await views.show(board, asked.id)

    async def list_mail(asked: ListMail, call: Delivery) -> MailPage:
        board.require_enabled()
        return await mail.history(board.store, None, asked.offset)

    async def add(asked: AddTask, call: Delivery) -> TaskShown:
        return await add_task(board, call, asked)

    async def change(asked: ChangeTask, call: Delivery) -> TaskShown:
        return await change_task(board, call, asked)

    async def post(asked: PostMail, call: Delivery) -> MailPage:
        return await mail.post(board, call, asked.to, asked.text)

    toolbox.on(ListTasks, list_tasks)
    toolbox.on(ShowTask, show_task)
    toolbox.on(ListMail, list_mail)
    toolbox.on(AddTask, add)
    toolbox.on(ChangeTask, change)
    toolbox.on(PostMail, post)
