import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replay_engine.importing.drafts import Draft, run_id, write_events
from replay_engine.importing.formats import read_record
from replay_engine.importing.spans import Span
from replay_engine.importing.traces import read_trace
from replay_engine.runs.run import fold
from tests.engine.importing import samples as s


@pytest.mark.parametrize("name", s.SAMPLES)
def test_every_format_gives_the_same_run(one, name):
    run = one(s.SAMPLES[name])

    first, tool, last = run.steps
    assert run.status == "ok"
    assert [(call.name, call.arguments) for call in first.tool_calls] == [
        ("get_order", s.ARGUMENTS)
    ]
    assert (tool.kind, tool.name, tool.arguments) == ("tool", "get_order", s.ARGUMENTS)
    assert tool.result == s.RESULT
    assert last.text == run.output == s.ANSWER

    request = last.request
    system, user, assistant, result = request.pop("messages")
    assert [system, user] == first.request["messages"] == s.CHAT[:2]
    assert (result["role"], result["content"]) == ("tool", s.RESULT)
    assert result["tool_call_id"] == assistant["tool_calls"][0]["id"] != ""
    tools = {} if name in s.EVENT_TRACES else {"tools": s.TOOLS}
    assert request == {**s.SETTINGS, **tools}
    assert last.provider == "openai-chat"

    if name not in s.TRANSCRIPTS:
        assert run.name == "support"
        assert (last.revision, last.usage.input, last.usage.output) == (s.REVISION, 30, 5)
        assert (last.call.timestamp_us, last.duration_us) == ((s.START_S + 5) * 10**6, 10**6)


# Release 0.1.0 gave these. With another id, a run that a user has imported would be added again.
RELEASED_IDS = {
    "openai": "00000000-0000-75a6-b19d-7099c3f9c4c3",
    "anthropic": "00000000-0000-7e04-a184-86a067cf4b8e",
    "flat": "01977420-dc00-749b-8cee-e38a94f206a5",
    "otlp": "01977420-dc00-780c-918d-674fd6257fbe",
    "jaeger": "01977420-dc00-76df-a48d-2086f1bc6a2f",
    "details-log": "01977420-dc00-7809-afc7-c8ea7b64628b",
    "vercel": "01977420-dc00-762c-bd29-cc53ead358a7",
    "openinference": "01977420-dc00-7c2b-9d2e-8fb31f0901ad",
    "langfuse-download": "01977420-dfe8-7e7f-9736-65cdccb5f53e",
    "langfuse-blob": "01977420-dfe8-7e7f-9736-65cdccb5f53e",
    "langsmith-langchain": "01977420-dc00-7a52-8c23-4011e11a993e",
    "langsmith-patches": "01977420-dc00-76cd-964d-1257e2682aaa",
}


@pytest.mark.parametrize("name", RELEASED_IDS)
def test_a_run_keeps_the_id_that_the_release_gave_it(one, name):
    assert one(s.SAMPLES[name]).id == RELEASED_IDS[name]


def test_one_file_may_mix_formats(bring):
    names = ("openai", "otlp", "langfuse-download", "langsmith-nested")
    result = bring([record for name in names for record in s.SAMPLES[name]])
    assert [run.origin for run in result.runs] == [
        "transcript",
        "otel-genai",
        "langfuse",
        "langsmith",
    ]


def test_a_trace_may_be_spread_over_files(one):
    logs, spans = s.SAMPLES["details-log"]
    assert one([spans], [logs]).steps[2].text == s.ANSWER


def test_a_fault_in_an_envelope_spoils_only_its_item(bring):
    result = bring([{"data": [{"messages": s.CHAT}, {"messages": "hello"}]}])
    assert len(result.runs) == 1
    assert result.broken[0].startswith("file0, line 1: item 2 of 'data': 'messages' must be")


def places(value, path=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from places(value[key], (*path, key))


PLACES = {name: list(places(records)) for name, records in s.SAMPLES.items()}
ODD = [None, "", "\ud800", "[1]", '{"role": 1}', -1, 1e300, True, [], [[]], [None], {}, {"a": []}]


@settings(max_examples=400)
@given(st.sampled_from(list(s.SAMPLES)), st.integers(0, 10**6), st.sampled_from(ODD))
def test_a_field_of_any_type_gives_a_run_or_a_reason(name, choice, odd):
    records = holder = copy.deepcopy(s.SAMPLES[name])
    *path, key = PLACES[name][choice % len(PLACES[name])]
    for step in path:
        holder = holder[step]
    holder[key] = odd

    parts = [part for record in records for part in read_record(record)]
    drafts = [part for part in parts if isinstance(part, Draft)]
    if spans := [part for part in parts if isinstance(part, Span)]:
        drafts += filter(None, [read_trace(spans)])
    for draft in drafts:
        run = fold(write_events(draft, run_id(draft), None))
        assert len(run.steps) == len(draft.steps)
        assert all(event.model_dump_json(exclude={"body", "digest"}) for event in run.events)
