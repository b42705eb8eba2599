"""A server that does what users have reported of real ones. Its flags pick the habits."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

from plain import AUDIO, IMAGE, PlainServer, RpcError, form, sample, text

server = PlainServer()
gates = {}

if "--chatty" in sys.argv:
    plain_send = server.send

    def send(**message):
        sys.stderr.write("x" * 1_000_000 + "\n")
        server.write(b"starting up\r\n\xff\xfe [1, 2]\n42")
        server.write(b'got {"method":"tools/call","jsonrpc":"2.0","id":%d}' % message.get("id", 0))
        plain_send(**message)

    server.send = send
if "--deaf" in sys.argv:
    time.sleep(600)
if "--crash" in sys.argv:
    sys.exit(f"no licence for {os.environ.get('LICENCE')}")
if "--stubborn" in sys.argv:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    subprocess.Popen(["sleep", "600"])
    threading.Thread(target=time.sleep, args=(600,)).start()


def gate(name):
    return gates.setdefault(name, threading.Event())


server.tool(lambda request: json.dumps(request.args), "echo", annotations={"readOnlyHint": True}, extra={"a": None})
server.tool(lambda _: str(os.getpid()), "pid")
server.tool(lambda _: json.dumps(dict(os.environ) | {"cwd": os.getcwd()}), "environment")
server.tool(lambda request: "y" * request.args["size"], "large")
server.tool(lambda request: request.args["result"], "give")
server.tool(lambda request: gate(request.args["name"]).set() or "opened", "open_gate")
server.tool(lambda _: {"content": [text("a"), IMAGE, AUDIO]}, "media")
for end in "ab":
    server.tool(lambda _, end=end: end, "long." + "n" * 64 + end)
for place in ("definitions", "$defs"):
    schema = {"type": "object", "properties": {"p": {"$ref": f"#/{place}/P"}}, place: {"P": {"type": "string"}}}
    server.tool(lambda _: "ok", place.strip("$"), inputSchema=schema)
server.tool(lambda _: "ok", "vast", inputSchema={"type": "object", "properties": {"n": {"maximum": 2**70}}})
server.tool(lambda _: "ok", "malformed", inputSchema={"type": "array"}, annotations="yes")
server.tool(lambda _: "ok", "read_file")
server.tool(lambda _: "ok", "lax", title=None, inputSchema={"type": "object", "properties": [], "required": None})
counted = {"type": "object", "properties": {"n": {"type": "integer"}, "all": {"type": "boolean"}}}
server.tool(lambda request: json.dumps(request.args), "count", inputSchema=counted)
placed = {"type": "object", "properties": {"machine": {"type": "string"}}}
server.tool(lambda request: request.args["machine"], "locate", inputSchema=placed)
server.tool(lambda _: {"content": [], "structuredContent": {}}, "typed", outputSchema={"type": "object"})
for number in range(1000 * ("--many" in sys.argv)):
    server.tool(lambda _, number=number: str(number), f"widget_{number}", description=f"Makes kind{number}")


@server.tool
def hold(request):
    """Says by a file that it has begun, and ends when its gate opens."""
    name = request.args["name"]
    request.progress(1, 2)
    Path(name).touch()
    gate(name).wait()
    request.log(f"about {name}")
    return json.dumps(server.ask(form(name))) if request.args.get("ask") else name


@server.tool
def cancelled(request):
    return str([each.args for each in list(server.running.values()) if each.cancelled.is_set()])


@server.tool
def talk(request):
    request.log("detail", "debug")
    request.log("trouble", "error")
    request.progress(1, 2)
    return "said"


@server.tool
def ask(request):
    return json.dumps([server.ask(form("Name?")), server.ask(sample("Say it"))])


@server.tool
def die(request):
    with open(request.args["mark"], "a") as file:
        file.write("ran\n")
    print("the roof fell in", file=sys.stderr, flush=True)
    os._exit(7)


server.definitions["die"]["annotations"] = {"readOnlyHint": True}


@server.tool
def refuse(request):
    raise RpcError(-32050, f"no good: {os.environ.get('LICENCE')}", {"hint": 1})


@server.tool
def raw(request):
    server.write((request.args["line"] % request.id).encode())


@server.tool
def grow(request):
    server.tool(lambda _: "new", request.args["name"])
    server.announce("tools/list_changed")
    return "grown"


def pages(request):
    index = int(request.params.get("cursor", 0))
    page = {"tools": [server.definitions[("echo", "pid", "media")[index]]]}
    return page | {"nextCursor": str(index + 1)} if index < 2 else page


if "--paged" in sys.argv:
    server.methods["tools/list"] = pages
if "--endless" in sys.argv:
    server.methods["tools/list"] = lambda _: {"tools": [server.definitions["echo"]], "nextCursor": "again"}
server.run()
