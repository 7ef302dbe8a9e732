"""Whatever the reader finds in a response, in any framing, is redacted."""

import base64
import json
import struct
import zlib

import pytest
from botocore.eventstream import EventStreamBuffer

from replay_engine.calls import Outcome, Response
from replay_engine.providers import read_reply
from replay_engine.redaction import redactor_for
from replay_engine.settings import Redact, Settings
from tests.support.model_answers import aws_event, sse

CARD = "4111111111111111"
# Escaped, so that it is found only by decoding the event, and not by searching the bytes.
ESCAPED = CARD.replace("4", "\\u0034")
OPENING, CLOSING = '{"choices": [{"delta":', f'{{"content": "It is {ESCAPED}."}}}}]}}'
EVENT = OPENING + CLOSING


def aws_error(message):
    pairs = {":message-type": "error", ":error-code": "Refused", ":error-message": message}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + b"\x07" + len(value).to_bytes(2) + value.encode()
        for name, value in pairs.items()
    )
    sizes = struct.pack(">II", 16 + len(headers), len(headers))
    frame = sizes + zlib.crc32(sizes).to_bytes(4) + headers
    return frame + zlib.crc32(frame).to_bytes(4)


def aws_text(text):
    return aws_event("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": text}})


def aws_chunk(event):
    return aws_event("chunk", {"bytes": base64.b64encode(event.encode()).decode()})


CHAT_BODIES = {
    "several data lines": f"data: {OPENING}\ndata: {CLOSING}\n\ndata: [DONE]\n\n",
    "a byte-order mark": f"\ufeffdata: {EVENT}\n\ndata: [DONE]\n\n",
    "carriage returns": f": hello\r\rdata: {EVENT}\r\rdata: [DONE]\r\r",
    "crlf and no space": f"data:{OPENING}\r\ndata:{CLOSING}\r\n\r\ndata:[DONE]\r\n\r\n",
    "no final line break": f"data: {EVENT}",
    "a name between data lines": f"data: No\nevent: error\ndata: {CARD}\n\n",
    "marked json": "\ufeff" + EVENT.replace("delta", "message"),
}
BODIES = {name: ("openai-chat", 200, body.encode()) for name, body in CHAT_BODIES.items()} | {
    "an error page": ("openai-chat", 502, f"<p>{CARD}</p>\ndata: none\n".encode()),
    "aws events": ("bedrock", 200, aws_text(CARD[:8]) + aws_text(CARD[8:])),
    "aws chunks": ("openai-chat", 200, aws_event("chunk", {"bytes": "a"}) + aws_chunk(EVENT)),
    "an aws exception": ("bedrock", 200, aws_event("refused", {"message": CARD}, "exception")),
    "an error in aws's headers": ("bedrock", 200, aws_text("It") + aws_error(f"Not {CARD}")),
}


@pytest.fixture
def redactor():
    return redactor_for(Settings(redact=Redact(patterns=(r"\d{16}",))))


def redacted(redactor, body, status=200):
    return redactor.outcome(Outcome(response=Response(status, body))).response


@pytest.mark.parametrize("name", BODIES)
def test_a_redacted_response_reads_the_same_but_for_the_secret(redactor, name):
    provider, status, body = BODIES[name]
    response = redacted(redactor, body, status)
    plain = repr(read_reply(provider, Response(status, body)))
    assert CARD in plain
    assert repr(read_reply(provider, response)) == plain.replace(CARD, redactor.text(CARD))
    assert b"1111111" not in response.body


@pytest.mark.parametrize("name", [name for name in BODIES if "aws" in name])
def test_botocore_accepts_the_frames_that_were_encoded_again(redactor, name):
    before, after = EventStreamBuffer(), EventStreamBuffer()
    before.add_data(BODIES[name][2])
    after.add_data(redacted(redactor, BODIES[name][2]).body)
    assert [event.headers.keys() for event in after] == [event.headers.keys() for event in before]


def test_a_frame_that_was_cut_off_is_redacted_as_text(redactor):
    event = json.dumps({"text": f"{CARD} and more"})
    for body in (sse({}) + sse(event)[:-8], aws_text("It") + aws_text(f"{CARD} and more")[:-10]):
        hidden = body.replace(CARD.encode(), redactor.text(CARD).encode())
        assert redacted(redactor, body).body == hidden != body
