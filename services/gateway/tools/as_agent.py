"""Lets the console try tools under an agent's rules."""

from bus_schema.base import Reply
from bus_schema.calls import ListTools, RunTool, ToolList
from services.bus import Delivery
from services.bus.serving import INTERRUPTED
from services.gateway.context import Gateway
from services.gateway.dispatch import Client, call_tool
from services.gateway.usage import Origin


def install(gateway: Gateway) -> None:
    async def list_tools(request: ListTools, call: Delivery) -> ToolList:
        return ToolList(gateway.router.listing(gateway.keys.own))

    async def run_tool(request: RunTool, call: Delivery) -> Reply:
        if call.again:
            return INTERRUPTED
        return await call_tool(gateway, gateway.keys.own, request.tool, request.args, Client(Origin(client="console")))

    gateway.toolbox.on(ListTools, list_tools)
    gateway.toolbox.on(RunTool, run_tool)
