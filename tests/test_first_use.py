"""A new user's first minutes, as real processes in which every warning is an error."""

import re

import httpx

from tests.support.wait import PATIENCE_S, eventually


def test_the_demo_and_its_dashboard_work_without_a_warning(background, monkeypatch, pytestconfig):
    monkeypatch.setenv("PYTHONWARNINGS", ",".join(pytestconfig.getini("filterwarnings")))

    demo = background("demo")
    assert (demo.popen.wait(PATIENCE_S), demo.stderr) == (0, "")
    assert "32 identical, 16 diverged" in demo.stdout

    server = background("serve", "--demo", "--port", 0)
    eventually(lambda: server.stdout.endswith("\n") or server.popen.poll() is not None)
    assert server.stderr == ""
    url = re.search(r"http://\S+", server.stdout)[0]
    with httpx.Client(base_url=url, trust_env=False, timeout=PATIENCE_S) as client:
        eventually(lambda: "loading" not in client.get("/healthz").text)

        def follow(page, link):
            address = re.search(rf'(?:href|src)="({link})"', page)[1]
            return client.get(address).raise_for_status().text

        home = client.get("/").raise_for_status().text
        assert follow(home, r'/[^"]+\.css[^"]*')
        assert "12 fixed, 0 broken" in follow(home, r'/replays/[^"]+')
        replay = follow(home, r'/replays/[^"]+(?=" data-item><b>[^<]*faulty)')
        group = follow(replay, r'/replays/[^"]+/groups/[^"]+')
        assert "3500" in follow(group, r'/replays/[^"]+/runs/[^"]+')
        assert "support" in follow(home, "/runs")

        metrics = client.get("/metrics")
        assert metrics.headers["content-type"] == "text/plain; version=0.0.4; charset=utf-8"
        assert re.search(r'verdict="diverged"\} 28\.0$', metrics.text, re.MULTILINE)
    assert (server.stop(), server.stderr) == (0, "")
