import socket
import socketserver
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import pytest

from replay_engine.errors import LogError
from replay_engine.log import open_log
from replay_engine.log.kafka import clients
from replay_engine.log.kafka.config import Destination
from replay_engine.log.kafka.probe import require_broker
from replay_engine.settings import Settings
from tests.kafka.servers import free_port


@pytest.mark.parametrize(
    ("listening", "answer", "cause"),
    [
        (False, None, "connection refused"),
        (True, None, "no answer"),
        (True, b"HTTP/1.1 400 Bad Request\r\n\r\n", "no Kafka broker"),
    ],
)
def test_a_broker_that_cannot_be_reached_is_named_with_the_cause(
    listening, answer, cause, monkeypatch
):
    monkeypatch.setattr(clients, "_CONNECT_TIMEOUT_S", 0.3)
    with ExitStack() as stack:
        if answer:
            port = stack.enter_context(answering(lambda _: answer))
        else:
            monkeypatch.setattr(clients, "_BUSY_TIMEOUT_S", 0.3)
            server = stack.enter_context(socket.socket())
            server.bind(("127.0.0.1", port := free_port()))
            if listening:
                server.listen()
        with pytest.raises(LogError, match=f"Cannot reach Kafka at 127.0.0.1:{port}: .*{cause}"):
            open_log(Settings(log=f"kafka://127.0.0.1:{port}")).spans("traces")


def test_a_broker_that_accepts_the_connection_is_given_longer_to_answer():
    def slowly(request):
        time.sleep(1.2)
        return bytes(4) + request[8:12]

    with answering(slowly) as port:
        destination = Destination(f"kafka://127.0.0.1:{port}")
        require_broker(destination, None, timeout=0.1, busy_timeout=90)


@contextmanager
def answering(reply):
    """Yields the port of a server that answers each connection with `reply(request)`."""

    def handle(connection, *_):
        with suppress(OSError):
            connection.sendall(reply(connection.recv(100)))

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handle) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
