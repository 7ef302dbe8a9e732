"""Real MCP servers: one as a process, and any on loopback."""

import socket
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

# An older server, which knows no `server/discover`. It starts far faster than the SDK's.
OLD_SERVER = """
import json, sys
open("started", "w").close()
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": sys.argv[1], "version": "1"},
    },
    "tools/list": {"tools": [{"name": sys.argv[1], "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "shipped"}]},
    "ping": {},
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        known, error = request["method"] in RESULTS, {"code": -32601, "message": "Not here."}
        answer = {"result": RESULTS[request["method"]]} if known else {"error": error}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


def old_server(tool="get_order", python=sys.executable):
    from mcp import StdioServerParameters

    Path("server.py").write_text(OLD_SERVER)
    return StdioServerParameters(command=python, args=["server.py", tool, "--key=sk-31337"])


@contextmanager
def serving(app):
    import uvicorn

    with socket.create_server(("127.0.0.1", 0)) as listener:
        config = uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        while not server.started and thread.is_alive():
            time.sleep(0.01)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()
