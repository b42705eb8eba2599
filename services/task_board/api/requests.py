"""Adding and changing tasks for a call, and the typed requests of the owner and other workers."""

from functools import partial

from bus_schema.board import AddTask, ChangeTask, ListMail, ListTasks, MailPage, PostMail, ShowTask, TaskPage, TaskShown
from services.lib.bus import Delivery
from services.lib.tools import Toolbox
from services.task_board.api import views
from services.task_board.model import render, rules
from services.task_board.model.inputs import addressee, task_id
from services.task_board.storage import messages, tasks
from services.task_board.storage.board import Board
from services.task_board.storage.change import Change


async def add_task(board: Board, asked: AddTask, call: Delivery, agent: str = "") -> TaskShown:
    actor = await board.actor(call, agent)
    hint = await board.names.hint(addressee(asked.to))

    async def decide(change: Change) -> TaskShown:
        task = await tasks.add(change, actor, asked)
        then = f" {task.reason}" if task.reason else render.THEN_WAIT
        return TaskShown(task, text=f"{task.id} is {rules.describe_status(task)}.{hint}{then}")

    return await board.answer(call, decide, reads=bool(asked.after))


async def change_task(board: Board, asked: ChangeTask, call: Delivery, result: str = "", agent: str = "") -> TaskShown:
    actor = await board.actor(call, agent)
    id = task_id(asked.id)

    async def decide(change: Change) -> TaskShown:
        task = await board.store.task(id)
        task = await tasks.update(change, actor, task, asked.status, asked.note, result, board.lease_sec)
        return TaskShown(task, text=f"{'' if asked.status else 'Noted. '}{id} is {rules.describe_status(task)}.")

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
        return await messages.history(board.store, None, asked.offset)

    toolbox.on(ListTasks, list_tasks)
    toolbox.on(ShowTask, show_task)
    toolbox.on(ListMail, list_mail)
    toolbox.on(AddTask, partial(add_task, board))
    toolbox.on(ChangeTask, partial(change_task, board))
    toolbox.on(PostMail, partial(messages.post, board))
