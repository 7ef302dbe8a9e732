import socket

import pytest

from replay_engine.consumers.dashboard.guard import Access
from replay_engine.errors import UsageError
from tests.support.published import mixed_replay

TOKEN = "a-token-that-is-long-enough"
PRIVATE = ("/", "/runs", "/api/replays", "/api/events", "/changes", "/metrics", "/nowhere")


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "dashboard.example", ""])
def test_any_address_but_loopback_demands_a_token(host):
    with pytest.raises(UsageError, match="REPLAY_ENGINE_TOKEN"):
        Access(host)
    assert TOKEN not in repr(Access(host, TOKEN))


def test_a_short_token_is_refused(command):
    assert "at least 16" in command("serve", "--port", 0, "--token", "abc", code=2).output


@pytest.mark.parametrize(
    ("header", "on_loopback", "with_token"),
    [
        ("localhost:8765", True, True),
        ("LOCALHOST", True, True),
        ("[::1]:8765", True, True),
        ("board.example:443", True, True),
        ("192.0.2.1:8765", False, True),
        ("other.example", False, False),
        ("localhost.other.example", False, False),
        ("127.0.0.1.other.example", False, False),
        ("localhost:1@other.example", False, False),
        ("", False, False),
    ],
)
def test_host_names(header, on_loopback, with_token):
    allowed = ("Board.example",)
    assert Access(allowed_hosts=allowed).accepts_host(header) is on_loopback
    assert Access(token=TOKEN, allowed_hosts=allowed).accepts_host(header) is with_token


def test_the_server_checks_the_host_is_read_only_and_hardens_every_response(serve):
    mixed_replay()
    client = serve()
    assert client.base_url.host == "127.0.0.1"
    refused = [client.get(path, headers={"host": "other.example"}) for path in PRIVATE]
    assert {response.status_code for response in refused} == {400}
    written = [client.request(method, "/api/replays") for method in ("POST", "PUT", "DELETE")]
    assert {response.status_code for response in written} == {405}
    for response in (*refused, *written, client.get("/"), client.get("/nowhere")):
        policy = response.headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy
        assert response.headers["x-content-type-options"] == "nosniff"


def test_a_token_guards_all_but_the_health_check(serve):
    mixed_replay()
    client = serve(token=TOKEN)
    for path in PRIVATE:
        assert client.get(path).status_code == 401
        assert client.get(path, params={"token": "é"}).status_code == 401
        assert client.get(path, headers={"authorization": f"Bearer {TOKEN}x"}).status_code == 401
    assert client.get("/healthz").status_code == 200
    assert client.get("/metrics", headers={"authorization": f"Bearer {TOKEN}"}).status_code == 200


def test_a_token_in_the_address_is_traded_for_a_cookie_that_does_not_hold_it(serve):
    client = serve(token=TOKEN)
    response = client.get("/runs", params={"token": TOKEN, "text": "a b"})
    assert response.headers["location"] == "/runs?text=a+b"
    assert "HttpOnly" in response.headers["set-cookie"]
    assert TOKEN not in response.headers["set-cookie"]
    assert client.get("/runs").status_code == 200
    doubled = client.get(f"{client.base_url}//elsewhere?token={TOKEN}")
    assert doubled.headers["location"] == "/elsewhere"


def test_a_port_in_use_is_a_clear_error(command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = command("serve", "--port", taken.getsockname()[1], code=2)
    assert "in use. Choose another with --port" in result.output
