"""The pages, the API and the metrics of a real server."""

import json
import re
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from html import unescape
from itertools import islice
from pathlib import Path
from unittest.mock import Mock

import httpx
from prometheus_client.parser import text_string_to_metric_families

from replay_engine.consumers.dashboard import indexer
from replay_engine.consumers.demo import demo_settings
from replay_engine.errors import LogError
from replay_engine.log import open_log
from replay_engine.log.sqlite import embedded
from replay_engine.log.sqlite.embedded import EmbeddedLog
from replay_engine.options import ReplayOptions
from replay_engine.schemas.trace import Sampled
from replay_engine.settings import load_settings
from tests.support.published import (
    HOSTILE,
    Publisher,
    hostile_replay,
    mixed_replay,
    refund,
)
from tests.support.scripted_runs import Script, healthy, store
from tests.support.wait import PATIENCE_S, eventually


def words(response):
    return " ".join(unescape(re.sub(r"<[^>]+>", " ", response.text)).split())


def crawl(client):
    """Every page that can be reached by links, by address."""
    pages, pending = {}, ["/"]
    while pending:
        if (address := pending.pop()) not in pages:
            pages[address] = client.get(address)
            assert pages[address].status_code == 200, address
            pending += map(unescape, re.findall(r'href="(/[^"#]*)', pages[address].text))
    return pages


def sent(lines, count):
    """The next events of a stream, each as its fields."""

    def events():
        fields = {}
        for line in lines:
            if line:
                name, _, value = line.partition(": ")
                fields[name] = value
            else:
                yield from [fields] if "event" in fields else []
                fields = {}

    return list(islice(events(), count))


def verdict_counts(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    [family] = [one for one in families if one.name == "replay_engine_dashboard_verdicts"]
    return {(s.labels["agent"], s.labels["verdict"]): s.value for s in family.samples if s.value}


def test_state_is_rebuilt_from_either_log_and_then_followed(serve, log_url, topic):
    topics = {"topic": topic, "replay_topic": f"{topic}-r", "results_topic": f"{topic}-out"}
    publisher = Publisher(load_settings(log=log_url, **topics), planned=2)
    recorded = refund()
    publisher.attempt(recorded, refund(amount=9999))
    client = serve(publisher.settings)
    assert "1 of 2 runs" in words(client.get("/"))
    assert "<ins>9999</ins>" in client.get(f"/replays/nightly/runs/{recorded.id}").text

    publisher.attempt(refund(), refund())
    publisher.end()
    eventually(lambda: sum(verdict_counts(client).values()) == 2)
    eventually(lambda: client.get("/api/replays/nightly").json()["ended"])
    eventually(lambda: client.get("/api/runs").json()["total"] == 2)
    assert verdict_counts(client) == {("support", "diverged"): 1, ("support", "identical"): 1}


def test_it_starts_before_the_log_exists_creates_nothing_and_survives_its_replacement(serve):
    client = serve()
    assert "replay-engine run --agent" in words(client.get("/"))
    assert "replay-engine import" in words(client.get("/runs"))
    assert client.get("/healthz").json() == {
        "status": "ok",
        "results": "waiting",
        "traces": "waiting",
    }
    assert list(Path().iterdir()) == []

    mixed_replay()
    eventually(lambda: "shop.app:support" in client.get("/").text)
    shutil.rmtree(".replay-engine")
    Publisher(replay_id="fresh").attempt(refund(), refund())
    listed = lambda: [one["replay_id"] for one in client.get("/api/replays").json()["items"]]  # noqa: E731
    eventually(lambda: listed() == ["fresh"])


def test_a_log_that_breaks_is_reported_on_the_pages_and_by_the_health_check(serve):
    client = serve()
    Path(".replay-engine").mkdir()
    Path(".replay-engine/log.db").write_text("not a database " * 100)
    eventually(lambda: client.get("/healthz").json()["results"] == "failing")
    assert client.get("/healthz").status_code == 503
    assert "may be out of date" in words(client.get("/"))


def test_a_replay_gives_the_answer_first_and_ranks_writes_above_larger_groups(serve):
    mixed_replay()
    client = serve()
    text = words(client.get("/replays/nightly"))
    parts = (
        "Changed 5 of 7 runs diverged.",
        "2 runs refund.amount 10 → 9999 at step 4 write",
        '3 runs get_order.id "A1" → "B2" at step 2 read',
        "1 run time-out",
        "Step of first divergence",
        "Input tokens",
    )
    assert [part for part in parts if part not in text] == []
    assert sorted(parts, key=text.index) == list(parts)
    assert len(crawl(client)) > 30


def test_a_replay_that_has_not_ended_is_never_called_safe(serve):
    publisher = Publisher()
    publisher.attempt(refund(), refund())
    client = serve()
    assert client.get("/api/replays/nightly").json()["answer"]["word"] == "cannot tell"
    assert "has not ended" in words(client.get("/replays/nightly"))
    publisher.end()
    eventually(lambda: client.get("/api/replays/nightly").json()["answer"]["word"] == "safe")


def test_a_retry_replaces_an_unjudged_verdict_and_nothing_replaces_a_judged_one(serve):
    publisher, recorded = Publisher(), refund()
    publisher.attempt(recorded, refund(order="B2"), verdict="unjudged", reason="provider error")
    result = publisher.attempt(recorded, refund(amount=9999))
    publisher.publish(*result.events())
    publisher.attempt(recorded, refund())
    client = serve()
    assert verdict_counts(client) == {("support", "diverged"): 1}
    assert client.get(f"/api/replays/nightly/runs/{recorded.id}").json() == {
        "verdict": result.event.model_dump(mode="json"),
        "divergences": [one.model_dump(mode="json") for one in result.divergences],
        "checks": [],
    }


def test_the_api_pages_through_groups_verdicts_and_steps(serve):
    mixed_replay()
    client = serve()
    groups = client.get("/api/replays/nightly/groups").json()["items"]
    kinds = [(group["kind"], group["runs"]) for group in groups]
    assert kinds == [("diverged", 2), ("diverged", 3), ("unjudged", 1)]
    verdicts = "/api/replays/nightly/runs"
    first = client.get(verdicts, params={"group": groups[1]["key"], "limit": 2}).json()
    rest = client.get(verdicts, params={"group": groups[1]["key"], "offset": first["next"]}).json()
    assert (len(first["items"]), len(rest["items"]), rest["total"], rest["next"]) == (2, 1, 3, None)
    assert client.get(verdicts, params={"verdict": "identical"}).json()["total"] == 1
    run = f"/api/runs/{rest['items'][0]['run_id'][-12:]}"
    assert client.get(run).json()["output"] == "Refunded."
    [step] = client.get(f"{run}/steps", params={"offset": 3, "limit": 1}).json()["items"]
    assert (step["name"], step["arguments"]["amount"]) == ("refund", 10)


def test_the_event_stream_sends_what_comes_to_stand_and_can_be_resumed(serve):
    publisher = Publisher()
    publisher.attempt(refund(), refund())
    client = serve()
    with client.stream("GET", "/api/events", params={"replay": "nightly"}) as stream:
        Publisher(replay_id="other").attempt(refund(), refund())
        result = publisher.attempt(refund(), refund(amount=9999))
        publisher.publish(*result.events())
        publisher.end()
        events = sent(stream.iter_lines(), len(result.events()) + 1)
    expected = [event.model_dump(mode="json") for event in result.events()]
    assert [json.loads(event["data"]) for event in events[:-1]] == expected
    assert [event["event"] for event in events[-2:]] == ["verdict", "summary"]

    with client.stream("GET", "/api/events", headers={"last-event-id": events[-2]["id"]}) as stream:
        assert sent(stream.iter_lines(), 1) == events[-1:]
    with client.stream("GET", "/api/events", headers={"last-event-id": "earlier-1"}) as stream:
        assert sent(stream.iter_lines(), 1)[0]["event"] == "reset"


def test_recorded_runs_can_be_searched_and_filtered(serve):
    asked = healthy("get_order", question="Where is my PARCEL?", tags={"tier": "gold"})
    failed = (
        Script(name="billing")
        .model("Sorry.", model="small")
        .tool("charge", {"card": "visa"})
        .fail()
    )
    gapped = healthy("get_order")
    del gapped.events[2]
    store(asked, failed, gapped, asked, failed.late_tag(feedback="bad"))
    client = serve()

    def found(**query):
        return [run["id"] for run in client.get("/api/runs", params=query).json()["items"]]

    assert found() == [gapped.id, failed.id, asked.id]
    assert found(text="parcel") == found(tag="tier=gold") == found(status="ok") == [asked.id]
    assert found(name="billing") == found(tool="charge") == found(model="small") == [failed.id]
    assert found(tag="feedback=bad") == found(text=failed.id[-8:]) == [failed.id]
    assert found(status="incomplete") == [gapped.id]
    assert found(text="visa") == found(since="2999-01-01") == []
    inside = client.get("/runs", params={"text": "visa", "inside": 1}).text
    assert re.findall(r'href="/runs/([^"]+)', inside) == [failed.id]


def test_a_run_imported_without_times_is_not_dated_1970(serve, command):
    chat = '[{"role": "assistant", "content": "Hello"}]'
    Path("chat.json").write_text(chat)
    run_id = command("import", "chat.json", "--json").lines[0]["id"]
    client = serve()
    for address in ("/runs", f"/runs/{run_id}"):
        page = words(client.get(address))
        assert "time unknown" in page
        assert "1970-" not in page


def test_a_timeline_says_each_thing_once_and_a_step_shows_all_that_the_model_saw(serve):
    script = refund()
    store(script)
    client = serve()
    timeline = words(client.get(f"/runs/{script.id}"))
    assert timeline.count("Help the customer.") == timeline.count("Where is order A1?") == 1
    step = words(client.get(f"/runs/{script.id}/steps/5"))
    assert 'user Where is order A1? calls get_order {"id": "A1"} tool {"total": 10}' in step


def test_a_stepwise_run_shows_the_live_answer_and_never_passes_the_recorded_one_off_as_it(serve):
    recorded, candidate = refund(lookups=2), refund(lookups=2)
    answer = next(e for e in refund(amount=9999).events if e.kind == "response" and e.step == 3)
    fields = answer.model_dump(include={"status", "provider", "http_status", "headers", "body"})
    end = candidate.events.pop()
    place = {"run_id": candidate.id, "seq": end.seq, "timestamp_us": end.timestamp_us}
    candidate.events.append(Sampled(**place, **fields, step=5, role="candidate"))
    candidate.events.append(end.model_copy(update={"seq": end.seq + 1}))
    Publisher(options=ReplayOptions(mode="stepwise")).attempt(recorded, candidate)
    response = serve().get(f"/replays/nightly/runs/{recorded.id}")
    assert "<ins>9999</ins>" in response.text
    assert "Show 2 steps, 1 with no live answer" in words(response)
    assert "no live answer to compare" in words(response)


def test_a_divergence_is_shown_even_when_its_runs_are_gone(serve):
    recorded = refund()
    Publisher(suite="elsewhere.avro").attempt(recorded, refund(amount=9999))
    response = serve().get(f"/replays/nightly/runs/{recorded.id}")
    assert "is not in the log or the suite" in words(response)
    assert "it is not in elsewhere.avro" in words(response)
    assert "<ins>9999</ins>" in response.text


def test_recorded_markup_and_control_characters_reach_no_page(serve):
    hostile_replay()
    client = serve()
    pages = crawl(client)
    assert sum("&lt;script&gt;window.attacked" in page.text for page in pages.values()) > 15
    for address, page in pages.items():
        assert not re.search("<script>|<img|<b>more|[\x00\x1b\u202e]", page.text), address
    assert (HOSTILE, "diverged") in verdict_counts(client)


def test_bad_addresses_get_an_error_that_says_what_is_wrong(serve):
    mixed_replay()
    client = serve()
    for address, status, message in [
        ("/replays/weekly", 404, "no replay 'weekly'"),
        ("/replays/nightly/groups/x", 404, "no group 'x'"),
        ("/replays/nightly/runs/x", 404, "no verdict on 'x'"),
        ("/runs/xyz", 404, "No run"),
        ("/static/..%2Fviews.py", 404, "nothing at this address"),
        ("/replays/nightly?offset=-1", 400, "offset must be a whole number"),
        ("/replays/nightly?verdict=bad", 400, "no verdict 'bad'"),
        ("/runs?since=lately", 400, "Give a time ago"),
        ("/api/runs?limit=5000", 400, "from 0 to 1,000"),
        ("/api/runs?tag=gold", 400, "KEY=VALUE"),
    ]:
        response = client.get(address)
        assert (response.status_code, message in words(response)) == (status, True), address


def test_a_record_that_does_not_belong_or_is_malformed_is_counted_and_skipped(serve):
    publisher = mixed_replay()
    settings = publisher.settings
    malformed = publisher.tally.latest.model_copy(update={"run_id": "other", "samples": "[1"})
    with closing(open_log(settings)) as log:
        log.append(settings.results_topic, [refund().events[0], malformed])
    pages = crawl(serve())
    assert "2 records in results could not be read" in words(pages["/"])


def test_an_outage_that_a_subscriber_cannot_see_is_reported_until_it_ends(serve, monkeypatch):
    mixed_replay()
    monkeypatch.setattr(indexer, "_QUIET_S", 0)
    client = serve()
    with monkeypatch.context() as outage:
        outage.setattr(EmbeddedLog, "spans", Mock(side_effect=LogError("The broker is gone.")))
        outage.setattr(embedded.EmbeddedSubscription, "_batch", lambda _: [])
        eventually(lambda: "The broker is gone." in client.get("/").text)
        assert "shop.app:support" in client.get("/").text
    eventually(lambda: client.get("/healthz").status_code == 200)


def test_serve_names_the_missing_extra(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "`dashboard` extra" in command("serve", "--port", 0, code=2).output


def test_the_command_serves_the_demo_and_stops_cleanly_with_a_stream_open(serve):
    mixed_replay(demo_settings(load_settings()))
    assert "This log holds the demo" in words(serve().get("/"))
    arguments = [sys.executable, "-m", "replay_engine.consumers.cli", "serve", "--demo", "--port=0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(arguments, **pipes) as process:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())[0]
            direct = {"trust_env": False, "timeout": PATIENCE_S}
            eventually(lambda: "shop.app:support" in httpx.get(url, **direct).text)
            with httpx.stream("GET", f"{url}/api/events", **direct):
                process.send_signal(signal.SIGTERM)
                assert process.wait(PATIENCE_S) == 0
            assert process.stderr.read() == ""
        finally:
            process.kill()
