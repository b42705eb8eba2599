"""A stand-in for a model: it speaks Anthropic's Messages and OpenAI's Responses streams, and follows a script.

A script is a list of steps. Each is `(tool, arguments)`, or a function from the results so far to that.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FINAL_WORDS = "script finished"


def _text(content):
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


class ScriptedModel:
    def __init__(self, script):
        self.script, self.results, self.requests = script, [], []
        model = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["content-length"])))
                model.requests.append(request)
                events = model.responses(request) if "input" in request else model.messages(request)
                self.send_response(200)
                self.send_header("content-type", "text/event-stream")
                self.end_headers()
                for kind, data in events:
                    self.wfile.write(f"event: {kind}\ndata: {json.dumps({'type': kind} | data)}\n\n".encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.port = self._server.server_port

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def next_call(self, results):
        self.results = results
        if len(results) >= len(self.script):
            return None
        step = self.script[len(results)]
        return step(results) if callable(step) else step

    def messages(self, request):
        blocks = [
            block for each in request["messages"] if isinstance(each["content"], list) for block in each["content"]
        ]
        results = [_text(block["content"]) for block in blocks if block["type"] == "tool_result"]
        call = self.next_call(results) if request.get("tools") else None
        usage = {"input_tokens": 1, "output_tokens": 1}
        head = {"id": f"msg_{len(results)}", "type": "message", "role": "assistant", "model": request["model"]}
        if call:
            block = {"type": "tool_use", "id": f"toolu_{len(results)}", "name": f"mcp__hawser__{call[0]}", "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": FINAL_WORDS}
        return [
            ("message_start", {"message": head | {"content": [], "usage": usage}}),
            ("content_block_start", {"index": 0, "content_block": block}),
            ("content_block_delta", {"index": 0, "delta": delta}),
            ("content_block_stop", {"index": 0}),
            ("message_delta", {"delta": {"stop_reason": "tool_use" if call else "end_turn"}, "usage": usage}),
            ("message_stop", {}),
        ]

    def responses(self, request):
        results = [_text(each["output"]) for each in request["input"] if each.get("type") == "function_call_output"]
        if call := self.next_call(results):
            item = {"type": "function_call", "call_id": f"call_{len(results)}", "arguments": json.dumps(call[1])}
            item |= {"namespace": "mcp__hawser", "name": call[0]}
        else:
            item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": FINAL_WORDS}]}
        response = {"response": {"id": f"resp_{len(results)}"}}
        return [
            ("response.created", response),
            ("response.output_item.done", {"item": item}),
            ("response.completed", response),
        ]
