"""Lets the console try tools under an agent's rules."""

from bus_schema.base import Reply
from bus_schema.calls import ListTools, RunTool, ToolList
from services.gateway.access.usage import Origin
from services.gateway.calls.context import Gateway
from services.gateway.calls.dispatch import Client, call_tool
from services.lib.bus import Delivery
from services.lib.bus.serving import INTERRUPTED


def install(gateway: Gateway) -> None:
    async def list_tools(request: ListTools, call: Delivery) -> ToolList:
        return ToolList(gateway.router.listing(gateway.keys.own))

    async def run_tool(request: RunTool, call: Delivery) -> Reply:
        if call.again:
            return INTERRUPTED
        return await call_tool(gateway, gateway.keys.own, request.tool, request.args, Client(Origin(client="console")))

    gateway.toolbox.on(ListTools, list_tools)
    gateway.toolbox.on(RunTool, run_tool)
