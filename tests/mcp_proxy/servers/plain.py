"""A stdio MCP server on the standard library alone, for fixtures to fill in. Each request runs in its own thread."""

import itertools
import json
import queue
import sys
import threading

META = "io.modelcontextprotocol/"
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
WAV = "UklGRiYAAABXQVZFZm10IBAAAAABAAEAQB8AAAB9AAACABAAZGF0YQIAAAA="
IMAGE = {"type": "image", "data": PNG, "mimeType": "image/png"}
AUDIO = {"type": "audio", "data": WAV, "mimeType": "audio/wav"}


class RpcError(Exception):
    pass


def text(words):
    return {"type": "text", "text": str(words)}


def form(message, **properties):
    schema = {"type": "object", "properties": properties or {"name": {"type": "string"}}}
    return {"method": "elicitation/create", "params": {"message": message, "requestedSchema": schema}}


def sample(prompt):
    messages = [{"role": "user", "content": text(prompt)}]
    return {"method": "sampling/createMessage", "params": {"messages": messages, "maxTokens": 100}}


class Request:
    def __init__(self, server, message):
        self.server, self.id, self.params = server, message["id"], message.get("params", {})
        self.args, self.meta = self.params.get("arguments", {}), self.params.get("_meta", {})
        self.cancelled = threading.Event()

    def progress(self, done, total):
        if "progressToken" in self.meta:
            self.server.notify("progress", progressToken=self.meta["progressToken"], progress=done, total=total)

    def log(self, data, level="info"):
        if not self.server.stateless or f"{META}logLevel" in self.meta:
            self.server.notify("message", level=level, data=data)


class PlainServer:
    def __init__(self):
        self.stateless = "--stateless" in sys.argv
        self.capabilities = {"tools": {"listChanged": True}, "logging": {}}
        self.tools, self.definitions, self.listens, self.running = {}, {}, {}, {}
        self.methods = {"tools/list": lambda _: {"tools": list(self.definitions.values())}, "tools/call": self._call}
        self._ids, self._answers, self.writing = itertools.count(), {}, threading.RLock()

    def tool(self, function, name=None, **definition):
        name = name or function.__name__
        self.tools[name] = function
        self.definitions[name] = {"name": name, "description": name, "inputSchema": {"type": "object"}} | definition
        return function

    def write(self, line):
        with self.writing:
            sys.stdout.buffer.write(line + b"\n")
            sys.stdout.buffer.flush()

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0"} | message).encode())

    def notify(self, method, **params):
        self.send(method=f"notifications/{method}", params=params)

    def announce(self, method, **params):
        """A change, told in the way of this server's era."""
        if not self.stateless:
            return self.notify(method, **params)
        for id, wanted in list(self.listens.items()):
            if params.get("uri") in wanted.get("resourceSubscriptions", ()) or (
                not params and wanted.get(f"{method.partition('/')[0]}ListChanged")
            ):
                self.notify(method, _meta={f"{META}subscriptionId": id}, **params)

    def ask(self, question):
        """The client's whole answer."""
        id = next(self._ids)
        answers = self._answers[id] = queue.Queue()
        self.send(id=id, **question)
        return answers.get()

    def _call(self, request):
        if request.params["name"] not in self.tools:
            raise RpcError(-32602, "Unknown tool")
        result = self.tools[request.params["name"]](request)
        return {"content": [text(result)]} if isinstance(result, str) else result

    def _result(self, method, request):
        if method == "initialize" and not self.stateless:
            info = {"name": "plain", "version": "1"}
            return {"protocolVersion": "2025-06-18", "capabilities": self.capabilities, "serverInfo": info}
        if method == "server/discover" and self.stateless:
            return {"supportedVersions": ["2026-07-28"], "capabilities": self.capabilities}
        if method == "subscriptions/listen" and self.stateless:
            request.cancelled.wait()
            del self.listens[request.id]
            return None
        if method not in self.methods:
            raise RpcError(-32601, "Method not found")
        return self.methods[method](request)

    def _answer(self, method, request):
        try:
            if (result := self._result(method, request)) is not None:
                self.send(id=request.id, result={"resultType": "complete"} | result if self.stateless else result)
        except RpcError as error:
            self.send(id=request.id, error=dict(zip(("code", "message", "data"), error.args, strict=False)))

    def run(self):
        for message in map(json.loads, sys.stdin.buffer):
            if "method" not in message:
                self._answers.pop(message["id"]).put(message)
            elif "id" in message:
                request = self.running[message["id"]] = Request(self, message)
                if message["method"] == "subscriptions/listen":  # before any later request can run
                    self.listens[request.id] = request.params["notifications"]
                threading.Thread(target=self._answer, args=(message["method"], request), daemon=True).start()
            elif message["method"] == "notifications/cancelled":
                self.running[message["params"]["requestId"]].cancelled.set()
