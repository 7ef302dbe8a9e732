"""A scriptable model provider on loopback, which speaks every captured format.

    with ModelServer([Say(calls=[("get_order", {"id": 7})]), "It has shipped."]) as server:
        client = OpenAI(base_url=server.url + "/v1", api_key="none")

A script is a list of answers, served in order, or a function from a `Seen` to one. An answer is
a string, a `Say`, a `Raw` or a `fail(...)`.
"""

import contextlib
import json
import socket
import threading
from dataclasses import dataclass
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.model_answers import Raw, Say, fail, render
from tests.support.wait import PATIENCE_S

__all__ = ["ModelServer", "Raw", "Say", "Seen", "fail"]


@dataclass
class Seen:
    """A request that reached the server. Header names are in lower case."""

    method: str
    target: str
    headers: dict
    body: bytes

    @property
    def path(self):
        return self.target.partition("?")[0]

    @cached_property
    def json(self):
        try:
            return json.loads(self.body)
        except ValueError:
            return {}


class ModelServer:
    def __init__(self, script=()):
        self.script = script if callable(script) else list(script)
        self.requests = []
        self._lock = threading.Lock()
        self._connections = set()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.owner = self
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()

    @property
    def environment(self):
        """Variables that point each SDK at this server, with dummy keys."""
        return {
            "OPENAI_BASE_URL": self.url + "/v1",
            "OPENAI_API_KEY": "sk-recorded-openai-key",
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "sk-recorded-anthropic-key",
            "GOOGLE_GEMINI_BASE_URL": self.url,
            "GEMINI_API_KEY": "recorded-gemini-key",
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": self.url,
            "AWS_ACCESS_KEY_ID": "AKIARECORDEDACCESSKEY",
            "AWS_SECRET_ACCESS_KEY": "recorded-aws-secret-key",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def stop(self):
        """Stops listening, and drops the connections that clients keep alive."""
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _answer(self, seen):
        with self._lock:
            self.requests.append(seen)
            number = len(self.requests)
            if not callable(self.script):
                answer = self.script.pop(0) if self.script else fail(400, "the script has run out")
        if callable(self.script):
            answer = self.script(seen)
        if isinstance(answer, Raw):
            return answer
        return render(
            Say(answer) if isinstance(answer, str) else answer, seen.path, seen.json, number
        )


class _Server(ThreadingHTTPServer):
    request_queue_size = 512


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.owner._connections.add(self.connection)
        with contextlib.suppress(ConnectionError):
            super().handle()
        self.server.owner._connections.discard(self.connection)

    def _body(self):
        if "chunked" not in self.headers.get("transfer-encoding", ""):
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def _serve(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        raw = self.server.owner._answer(Seen(self.command, self.path, headers, self._body()))
        self.close_connection = raw.cut
        if raw.cut and not raw.body:
            return
        chunks, chunked = raw.chunks(), isinstance(raw.body, list)
        framing = (
            {"transfer-encoding": "chunked"} if chunked else {"content-length": len(chunks[0])}
        )
        self.send_response(raw.status)
        for name, value in ({"content-type": "application/json"} | framing | raw.headers).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        for chunk in chunks if self.command != "HEAD" else ():
            if isinstance(chunk, threading.Event):
                self.close_connection |= not chunk.wait(PATIENCE_S)
            elif chunk:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk) if chunked else chunk)
        if chunked and not self.close_connection:
            self.wfile.write(b"0\r\n\r\n")

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def log_message(self, *arguments):
        pass


@pytest.fixture
def model_server(monkeypatch):
    """A server with an empty script, at which the environment points every SDK."""
    with ModelServer() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server
