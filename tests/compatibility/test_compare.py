"""The surface check notices each kind of breakage, and lets additions through."""

from dataclasses import dataclass

import click
import pytest

from tests.compatibility import describe
from tests.compatibility.compare import breaking_changes


def changes(describer, old, new):
    return breaking_changes(dict(describer("x", old)), dict(describer("x", new)))


def released(run, mode="offline", *, limit=None, **options): ...


async def awaited(run, mode="offline", *, limit=None, **options): ...


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda run, mode="offline", *, limit=None, **others: 0, []),
        (lambda run=None, mode="offline", limit=None, new=1, **options: 0, []),
        (lambda run, mode="offline", **options: 0, ["x(limit) was removed"]),
        (lambda run, how="offline", *, limit=None, **options: 0, ["x(mode) was removed"]),
        (lambda run, mode="offline", *, limit=None: 0, ["x(**) was removed"]),
        (
            lambda run, new=1, mode="offline", *, limit=None, **options: 0,
            ["x(mode): its position changed from 1 to 2"],
        ),
        (
            lambda run, *, mode="offline", limit=None, **options: 0,
            ["x(mode): its position changed from 1 to None"],
        ),
        (
            lambda run, mode="offline", *, limit=10, **options: 0,
            ["x(limit): its default changed from 'None' to '10'"],
        ),
        (
            lambda run, mode="offline", *, limit, **options: 0,
            ["x(limit): its default changed from 'None' to None", "x(): limit is now required"],
        ),
        (
            lambda run, mode="offline", *, new, limit=None, **options: 0,
            ["x(): new is now required"],
        ),
        (
            lambda run, /, mode="offline", *, limit=None, **options: 0,
            ["x(run) was removed", "x(): #0 is now required"],
        ),
        (awaited, ["x(): its async changed from False to True"]),
    ],
)
def test_a_change_of_signature_is_named(function, expected):
    assert changes(describe.function, released, function) == expected


def test_a_lost_attribute_or_method_is_named():
    @dataclass
    class Old:
        id: str
        name = property(lambda self: "")
        text = property(lambda self: "")

        def events(self): ...

    @dataclass
    class New:
        id: str
        extra: int = 0

        def text(self): ...

    assert changes(describe.cls, Old, New) == [
        "x: 'name' was removed from its attributes",
        "x: 'text' was removed from its attributes",
        "x.events() was removed",
    ]
    assert changes(describe.instance, Old("a"), New("a")) == changes(describe.cls, Old, New)[:2]


def test_an_exception_that_leaves_its_base_is_named():
    base = type("UsageError", (Exception,), {})
    old, new = type("InputError", (base,), {}), type("InputError", (Exception,), {})
    assert changes(lambda name, error: describe.cls(name, error, [base]), old, new) == [
        "x: 'UsageError' was removed from its bases"
    ]


def cli(**replaced):
    parameters = {
        "file": click.Argument(["file"]),
        "mode": click.Option(["--mode"], type=click.Choice(["a", "b"]), help="[default: a]"),
        "port": click.Option(["--port", "-p"], type=click.IntRange(0, 9), default=0),
        "tag": click.Option(["--tag"], multiple=True, envvar="TAG"),
        "json": click.Option(["--json"], is_flag=True),
    }
    run = click.Command("run", params=list(filter(None, (parameters | replaced).values())))
    return click.Group(commands=[run])


@pytest.mark.parametrize(
    ("replaced", "expected"),
    [
        ({"new": click.Option(["--new"])}, []),
        ({"file": click.Argument(["renamed"], required=False)}, []),
        ({"mode": click.Option(["--mode"], type=click.Choice(["a", "b", "c"]), default="a")}, []),
        ({"port": click.Option(["--port", "-p"], type=int, default=0)}, []),
        ({"file": None}, ["argument 1 was removed"]),
        ({"json": None}, ["--json was removed"]),
        ({"json": click.Option(["--json"])}, ["--json: its values changed from 0 to 1"]),
        (
            {"mode": click.Option(["--mode"], type=click.Choice(["b"]), default="b")},
            [
                "--mode: its default changed from 'a' to 'b'",
                "--mode: 'a' was removed from its choices",
            ],
        ),
        (
            {"port": click.Option(["--port"], type=click.IntRange(1, 8), default=1)},
            [
                "--port: its default changed from '0' to '1'",
                "--port: its minimum rose to 1",
                "--port: its maximum fell to 8",
                "-p was removed",
            ],
        ),
        (
            {"tag": click.Option(["--tag"], type=click.Choice(["a"]))},
            [
                "--tag: its repeatable changed from True to None",
                "--tag: its variable changed from 'TAG' to None",
                "--tag: it now takes only ['a']",
            ],
        ),
    ],
)
def test_a_change_of_flag_is_named(replaced, expected):
    assert changes(describe.command, cli(), cli(**replaced)) == [f"x run {e}" for e in expected]


def test_a_lost_command_and_a_new_required_flag_are_named():
    assert "x run was removed" in changes(describe.command, cli(), click.Group())
    stricter = cli(new=click.Option(["--new"], required=True))
    assert changes(describe.command, cli(), stricter) == ["x run: --new is now required"]


def test_a_lost_json_key_or_kind_is_named():
    old = [{"kind": "run", "steps": [{"name": "a"}], "input": {"q": 1}}, {"kind": "summary"}]
    new = [{"kind": "run", "steps": [{"title": "a"}], "input": {}, "extra": 1}]
    assert changes(describe.documents, old, new) == [
        "x (run): 'steps.name' was removed from its keys",
        "x (summary) was removed",
    ]


def test_a_lost_metric_and_a_change_of_labels_or_type_are_named():
    old = '# TYPE replay_engine_lag gauge\nreplay_engine_lag{topic="t"} 1\nreplay_engine_a 1\n'
    new = 'replay_engine_lag{topic="t",group="g"} 1\nreplay_engine_b 1\n'
    assert changes(describe.metrics, old, new) == [
        "x replay_engine_lag: its type changed from 'gauge' to 'unknown'",
        "x replay_engine_lag: its labels changed from 'topic' to 'group,topic'",
        "x replay_engine_a was removed",
    ]
