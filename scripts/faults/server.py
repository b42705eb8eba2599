"""A stdio MCP server whose one tool, `mark`, appends its text to the file named in the first argument."""

import json
import sys

TOOL = {"name": "mark", "inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}}}
HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "marks", "version": "1"},
}

if __name__ == "__main__":
    with open(sys.argv[1], "a", buffering=1) as marks:
        for request in map(json.loads, sys.stdin):
            if request.get("method") == "tools/call":
                print(request["params"]["arguments"]["text"], file=marks)
            results = {"initialize": HELLO, "tools/list": {"tools": [TOOL]}, "tools/call": {"content": []}, "ping": {}}
            if "id" in request:
                known = request.get("method") in results
                body = {"result": results[request["method"]]} if known else {"error": {"code": -32601, "message": "No"}}
                print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}), flush=True)
