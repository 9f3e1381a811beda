"""An MCP server of the 2025 protocol, written without the SDK so that it can break the rules.

It reads its tools and results from `server.json` in its folder, afresh for each request.
"""

import json
import sys
from pathlib import Path


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


held = {}
for line in sys.stdin:
    message, spec = json.loads(line), json.loads(Path("server.json").read_text())
    id, method, params = message.get("id"), message.get("method"), message.get("params", {})
    if method is None:  # the answer to a question
        text = json.dumps(message.get("result") or message["error"], sort_keys=True)
        send(id=held.pop(id), result={"content": [{"type": "text", "text": text}]})
    elif method == "initialize":
        result = {
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {"listChanged": True}},
            "serverInfo": {"name": "raw", "version": "1"},
            "instructions": spec.get("instructions", ""),
        }
        send(id=id, result=result)
    elif method == "tools/list" and "pages" in spec:
        send(id=id, result=spec["pages"][params.get("cursor", "first")])
    elif method == "tools/list":
        send(id=id, result={"tools": spec["tools"]})
    elif method == "tools/call" and "question" in spec:
        held[f"q{id}"] = id
        if len(held) >= spec.get("together", 1):
            for question in held:
                send(id=question, method="elicitation/create", params=spec["question"])
    elif method == "tools/call" and "error" in spec:
        send(id=id, error=spec["error"])
    elif method == "tools/call":
        if params["name"] == "notify":
            send(method="notifications/tools/list_changed")
        text = json.dumps([params.get("arguments"), *sys.argv[1:]])
        send(id=id, result=spec.get("result") or {"content": [{"type": "text", "text": text}]})
    elif id is not None:
        send(id=id, error={"code": -32601, "message": "no such method"})
