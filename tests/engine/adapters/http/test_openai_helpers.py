"""The OpenAI SDK's uploads and polls, which are no model calls."""

import time
from pathlib import Path

from openai import OpenAI

from replay_engine import agent, replay_run
from tests.support.model_server import Raw
from tests.support.recording import record


def test_a_transcription_of_an_open_file_replays(model_server):
    @agent
    def transcribe():
        with OpenAI() as client, open("note.wav", "rb") as file:
            return client.audio.transcriptions.create(model="whisper-1", file=file).text

    Path("note.wav").write_bytes(bytes(range(256)))
    model_server.script = [Raw({"text": "Hello."})]
    run = record(transcribe)
    model_server.stop()

    assert (run.output, replay_run(run, transcribe).verdict) == ("Hello.", "identical")


def test_polling_waits_while_recording_and_not_in_a_replay(model_server, monkeypatch):
    @agent
    def index():
        with OpenAI() as client:
            return client.vector_stores.files.create_and_poll("f", vector_store_id="v").status

    naps, sleep = [], time.sleep
    monkeypatch.setattr(time, "sleep", lambda s: naps.append(s) if s == 5 else sleep(s))
    model_server.script = [
        Raw({"id": "f", "status": status}, headers={"openai-poll-after-ms": "5000"})
        for status in ["in_progress"] * 4 + ["completed"]
    ]
    run = record(index)
    assert naps == [5] * 3
    model_server.stop()

    assert (replay_run(run, index).verdict, naps) == ("identical", [5] * 3)
