import pytest

from replay_engine.consumers.runner.command import ReplayCommand, WorkerLayout
from replay_engine.options import ReplayOptions
from replay_engine.runs.selection import Selection
from replay_engine.settings import Settings


@pytest.mark.parametrize(
    ("mode", "agent", "flags", "layout"),
    [
        ("offline", "a:b", {}, WorkerLayout(1, 1, 1)),
        ("offline", "a:b", {"workers": 8}, WorkerLayout(8, 1, 8)),
        ("stepwise", "a:b", {}, WorkerLayout(1, 1, 1)),
        ("stepwise", None, {}, WorkerLayout(1, 8, 8)),
        ("stepwise", "a:b", {"workers": 31}, WorkerLayout(4, 8, 31)),
        ("live", "a:b", {"workers": 8, "concurrency": 1}, WorkerLayout(8, 1, 8)),
        ("live", "a:b", {"workers": 8, "break_at": 1}, WorkerLayout(1, 1, 1)),
    ],
)
def test_live_workers_beyond_the_cores_share_processes(mode, agent, flags, layout):
    command = ReplayCommand(Settings(agent=agent), Selection(), ReplayOptions(mode=mode), **flags)

    assert command.layout(cores=4) == layout
