from bus_schema.base import Caller
from bus_schema.board import BOARD
from bus_schema.mcp import McpRequest
from services.lib.bus import Bus, serve_toolbox
from services.lib.config.live import LiveSettings
from services.lib.tools import Part, Toolbox, bind
from services.task_board.api import chat, prompts, requests, tools, work
from services.task_board.api.maintenance import Maintenance
from services.task_board.model import render
from services.task_board.storage.board import Board


def build_toolbox(board: Board) -> Toolbox:
    toolbox = Toolbox()

    async def describe(caller: Caller) -> str:
        return f"Board: {render.counts_line(await board.store.counts())}." if "board" in caller.grants else ""

    def offer() -> None:
        enabled = board.settings.now.board.enabled
        served = Part(bind(board, *tools.TOOLS, *chat.TOOLS, *work.TOOLS), describe=describe)
        toolbox.put("board", served if enabled else Part())
        toolbox.put("prompts", Part(extra={"grant": "board", "prompts": prompts.PROMPTS}) if enabled else Part())

    offer()
    board.settings.on_change(offer)
    requests.install(board, toolbox)
    toolbox.on(McpRequest, prompts.get_prompt)
    return toolbox


async def run(settings: LiveSettings) -> None:
    async with Bus.of(settings.now, BOARD) as bus:
        board = Board(bus, settings)
        await board.store.head()  # This raises if the board is stored in a newer format.
        bus.supervise(Maintenance(board).run())
        await serve_toolbox(bus, BOARD, build_toolbox(board))
