import signal

import pytest

from replay_engine.errors import LogError
from replay_engine.log.sqlite import embedded
from tests.support.desk import record


def test_following_results_says_when_the_log_does_not_answer(command, monkeypatch):
    def unanswered(subscription):
        signal.raise_signal(signal.SIGTERM)
        raise LogError("No broker answers.")

    command("init")
    monkeypatch.setattr(embedded.EmbeddedSubscription, "lag", unanswered)

    assert "No broker answers. Still waiting" in command("results", "--follow").stderr


@pytest.mark.usefixtures("desk_project")
def test_results_names_the_replays_there_are(command):
    record(1)
    command("run", "--agent", "desk:serve", "--replay-id", "nightly")

    assert "nightly" in command("results", "--replay", "weekly", code=2).stderr
    assert "identical" in command("results").stdout
