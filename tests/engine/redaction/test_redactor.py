import dataclasses
import json
import re
import stat
import uuid
from contextvars import ContextVar, copy_context
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay_engine import agent, call_tool, configure, model, replay_run, tool
from replay_engine.calls import ModelInvocation, Outcome, Request, Response
from replay_engine.capture.values.decode import restore
from replay_engine.capture.values.encode import store
from replay_engine.providers import read_reply
from replay_engine.redaction import redactor_for
from replay_engine.settings import Redact, Settings
from replay_engine.stored import Stored
from tests.support.model_answers import Say, render
from tests.support.recording import record, stored_bytes

CARD = "4111111111111111"
OTHER = "5500000000000004"
PLACEHOLDER = r"\[redacted:\w+\]"


@dataclasses.dataclass
class Wallet:
    card: str
    limit: Decimal


@tool(effect="read")
def wallet() -> Wallet:
    return Wallet(CARD, Decimal(5))


@tool
def charge(card):
    raise ValueError(f"{card} was declined")


@pytest.fixture
def shop(model_server):
    from openai import OpenAI

    @agent
    def shop(question, stream):
        client = OpenAI(api_key="none")
        mine = wallet()
        messages = [
            {"role": "user", "content": question},
            {"role": "user", "content": f"{mine} is {json.dumps({'card': mine.card})}"},
        ]
        call = client.chat.completions.create(model="m", messages=messages).choices[0].message
        try:
            charge(**json.loads(call.tool_calls[0].function.arguments))
        except ValueError as error:
            messages += [call, {"role": "tool", "tool_call_id": "c", "content": str(error)}]
        for chunk in client.chat.completions.create(model="m", messages=messages, stream=stream):
            if chunk.choices and chunk.choices[0].delta.content:
                yield chunk.choices[0].delta.content

    return shop


@pytest.mark.parametrize(
    "redact",
    [
        {"paths": ["card"]},
        {"patterns": [r"\b\d{16}\b"]},
        ["card", re.compile(r"\d{16}")],
        [r"\b\d{16}\b"],
        lambda text: re.sub(r"\d{16}", "***", text),
    ],
)
def test_a_secret_is_stored_nowhere_and_the_run_still_replays(redact, shop, model_server):
    configure(redact=redact)
    model_server.script += [Say(calls=[("charge", {"card": CARD})]), f"Sorry, {CARD} failed."]
    run = record(shop, "pay", True)
    model_server.stop()
    assert run.status == "ok"
    assert CARD[:6].encode() not in stored_bytes(run)
    assert re.fullmatch(f"Sorry, {PLACEHOLDER} failed.", "".join(run.output))
    assert replay_run(run, shop).verdict == "identical"


def test_a_value_that_was_in_free_text_first_is_pointed_out_and_still_replays(shop, model_server):
    configure(redact=["card"])
    model_server.script += [Say(calls=[("charge", {"card": OTHER})]), "Sorry."]
    run = record(shop, f"pay with {OTHER}", True)
    assert "Add a pattern" in run.notes[0]
    assert replay_run(run, shop).verdict == "identical"


def test_redaction_does_not_hide_a_divergence():
    configure(redact=lambda text: re.sub(r"\d{16}", "***", text))

    def paying(card):
        return agent(name="pay")(lambda: charge(card))

    run = record(paying(CARD))
    assert replay_run(run, paying(CARD)).verdict == "identical"
    result = replay_run(run, paying(OTHER))
    assert (result.verdict, result.divergences[0].path) == ("diverged", "/card")
    assert OTHER.encode() not in stored_bytes(result.candidate)


def paying_with(card):
    charge = tool(effect="write", name="charge")(lambda card, note: None)
    return agent(name="pay")(lambda: charge(card, f"order {uuid.uuid4().hex} on {card}"))


def test_a_mask_for_hex_ids_does_not_hide_a_changed_secret(monkeypatch):
    monkeypatch.setenv("REPLAY_ENGINE_MASK", json.dumps([r"\b[0-9a-f]{12,}\b"]))
    configure(redact=["card"])
    run = record(paying_with(CARD))
    assert replay_run(run, paying_with(CARD)).verdict == "identical"
    result = replay_run(run, paying_with(OTHER))
    assert (result.verdict, result.divergences[0].path) == ("diverged", "/card")
    assert result.divergences[0].detail.startswith("Also /note")
    assert result.event.notes == ()


def test_another_key_is_named_as_the_cause_of_a_changed_request(monkeypatch):
    configure(redact={"patterns": [r"\d{16}"]})
    asking = agent(name="ask")(lambda: model(lambda prompt: "ok")(f"Is {CARD} valid?"))
    run = record(asking)
    monkeypatch.setenv("REPLAY_ENGINE_REDACT_KEY", "another")
    configure(redact={"patterns": [r"\d{16}"]})
    result = replay_run(run, asking)
    assert result.reason.startswith("redacted with different keys")
    assert result.event.notes == ()


def test_placeholders_depend_on_a_private_key(monkeypatch):
    configure(redact=["card"])
    paying = agent(lambda card: None)
    first = record(paying, CARD).input
    assert stat.S_IMODE(Path(".replay-engine/redact.key").stat().st_mode) == 0o600
    assert record(paying, CARD).input == first
    monkeypatch.setenv("REPLAY_ENGINE_REDACT_KEY", "another")
    assert record(paying, CARD).input != first


def redactor(paths=(), patterns=()):
    return redactor_for(Settings(redact=Redact(tuple(paths), tuple(patterns))))


@pytest.mark.parametrize(
    ("provider", "path"),
    [
        ("openai-chat", "/v1/chat/completions"),
        ("openai-responses", "/v1/responses"),
        ("anthropic", "/v1/messages"),
        ("gemini", "/v1beta/models/m:streamGenerateContent"),
        ("bedrock", "/model/m/converse-stream"),
    ],
)
def test_a_secret_split_over_a_streams_events_is_found(provider, path):
    say = Say(f"It is {CARD}.", calls=[("pay", {"name": "Ada Lovelace", "n": int(CARD)})])
    body = b"".join(render(say, path, {"stream": True, "model": "m"}, 1).chunks())
    outcome = redactor(["name"], [r"\d{16}"]).outcome(Outcome(response=Response(200, body)))
    reply = read_reply(provider, outcome.response)
    assert reply.complete
    assert re.fullmatch(f"It is {PLACEHOLDER}.", reply.text)
    assert reply.tool_calls[0].name == "pay"
    assert all(re.fullmatch(PLACEHOLDER, v) for v in reply.tool_calls[0].arguments.values())
    assert not re.search(b"4111|Lovel", outcome.response.body)


def test_signed_blobs_stay_intact():
    body = json.dumps({"content": [{"signature": f"sk-{CARD}", "thinking": "hm"}]}).encode()
    outcome = redactor(patterns=[r"sk-\w+"]).outcome(Outcome(response=Response(200, body)))
    assert outcome.response.body == body


def test_a_path_covers_what_lies_below_it_at_any_depth():
    value = {"a": [{"pay": {"card": {"cvv": 12, "ok": True}}}], "card": "kept"}
    hidden = redactor(["pay.card"]).stored(Stored(value)).value
    assert re.fullmatch(PLACEHOLDER, hidden["a"][0]["pay"]["card"]["cvv"])
    assert (hidden["a"][0]["pay"]["card"]["ok"], hidden["card"]) == (True, "kept")


@given(
    st.dictionaries(
        st.sampled_from(["card", "note"]),
        st.one_of(st.integers(), st.text("ab1 \n\"'é", max_size=12)),
    ),
    st.sampled_from([json.dumps, lambda value: json.dumps(value, ensure_ascii=False, indent=1)]),
)
def test_printing_then_redacting_equals_redacting_then_printing(value, show):
    recording, replay = (redactor(["card"], [r"\d{3,}"]) for _ in range(2))
    answer = recording.stored(Stored(value)).value
    assert replay.stored(Stored(answer)).value == answer
    assert replay.text(show(answer)) == recording.text(show(value))


@given(st.lists(st.sampled_from([CARD, OTHER, "pay", ", ", " with this card ", "\n", "é"])))
def test_a_function_hides_what_the_same_pattern_would(words):
    text = " ".join(words)
    by_function = redactor_for(Settings(), [lambda text: re.sub(r"\d{16}", "<card>", text)])
    assert by_function.text(text) == redactor(patterns=[r"\d{16}"]).text(text)


def test_a_function_copes_with_a_long_text():
    text = f"Row of a table, much like the next, for {CARD}.\n" * 5000
    by_function = redactor_for(Settings(), [lambda text: text.replace(CARD, "***")])
    assert by_function.text(text) == redactor(patterns=[CARD]).text(text)


def test_a_function_sees_the_agents_context_and_makes_no_steps():
    secret = ContextVar("secret", default="nothing")
    configure(redact=lambda text: call_tool("find", {}, int) or text.replace(secret.get(), "*"))

    @agent
    def paying():
        secret.set(CARD)
        call_tool("pay", {"with": CARD}, int)

    run = copy_context().run(record, paying)
    assert ([step.name for step in run.steps], CARD in repr(run.events)) == (["pay"], False)


@pytest.mark.parametrize(
    "value",
    [
        {"card": "secret", 1: 2},
        json.dumps({"card": "secret"}).encode(),
        "https://example.com/users/secret%40example.com",
    ],
)
def test_a_secret_is_found_in_other_encodings(value):
    hidden = redactor(["card"], [r"\w+@example"]).stored(store(value))
    assert "secret" not in repr(restore(hidden))


def test_what_a_request_says_about_the_user_is_redacted():
    body = {"messages": [], "user": "ada", "metadata": {"customer_id": CARD, "card": "visa"}}
    call = ModelInvocation("openai-chat", Request("POST", "", b""), body)
    stored = redactor(["user", "metadata.card"], [r"\d{16}"]).model_call(call).request.body
    assert not re.search(b'"ada|4111111|visa', stored)


def test_a_secret_that_generators_split_is_found():
    configure(redact=[r"\d{16}"])

    @tool(effect="read")
    def halves():
        yield from (CARD[:8], CARD[8:])

    @agent
    def relay():
        yield from ({"delta": half} for half in halves())

    assert CARD[:8].encode() not in stored_bytes(record(relay))


def test_a_pattern_spares_the_digits_after_a_decimal_point():
    redactor = redactor_for(Settings(redact=Redact(patterns=(r"\b\d{16}\b",))))
    luck = 0.8444218515250481
    spared = [luck, json.dumps({"luck": luck})]
    assert redactor.stored(Stored(spared)).value == spared
    hidden = redactor.stored(Stored([int(CARD), float(CARD), f"1.{CARD}", f"[{CARD}.5]"]))
    assert CARD not in json.dumps(hidden.value)
