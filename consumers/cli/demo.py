"""`replay-engine demo`."""

from dataclasses import replace
from itertools import islice

import click

from replay_engine.consumers import exits
from replay_engine.consumers.cli import flags
from replay_engine.consumers.command_lines import command_line, log_flags
from replay_engine.consumers.dashboard import missing_packages
from replay_engine.consumers.demo import (
    AGENT,
    CHECKS,
    FAULTY_AGENT,
    FIXED_AGENT,
    STUB,
    demo_settings,
)
from replay_engine.consumers.terminal import output
from replay_engine.errors import LogError
from replay_engine.rules import Rules
from replay_engine.settings import Settings

_RUNS = 48


@click.command("demo")
@flags.json_option
@flags.common_options
def command(settings: Settings, as_json: bool) -> int:
    """Record a sample agent, then replay it unchanged, with faults, and with a fix.

    It needs no key and no broker, and uses topics of its own, whose names begin with demo-.
    """
    from replay_engine.consumers.cli.run import run_replay
    from replay_engine.consumers.runner.command import ReplayCommand
    from replay_engine.consumers.terminal.printer import Printer
    from replay_engine.options import ReplayOptions
    from replay_engine.runs.selection import Selection

    printer, own = Printer(output.console(stderr=as_json)), demo_settings(settings)

    def chapter(title: str, text: str) -> None:
        printer.gap()
        printer.line((f" {title} ", "bold reverse"))
        printer.row([""], text, lines=None)
        printer.gap()

    chapter(
        "1. Record",
        f"A shop's support agent answers {_RUNS} customers. Its model is a scripted stand-in, so "
        "no key is needed, but the recording and the replays are the real thing.",
    )
    selection = Selection(from_offset=_record(own))
    printer.line(("✓ ", "green"), f"Recorded {_RUNS} runs to the topic {own.topic}.")

    codes = []

    def replay(agent: str, options: ReplayOptions) -> None:
        candidate = replace(own, agent=agent)
        codes.append(run_replay(ReplayCommand(candidate, selection, options, as_json=as_json)))

    chapter("2. Replay it unchanged", "Every answer comes from the log, and no tool runs.")
    replay(AGENT, ReplayOptions())
    chapter("3. Replay a faulty version", "A refactoring has left three bugs in it.")
    replay(FAULTY_AGENT, ReplayOptions())
    chapter(
        "4. Test a fix",
        "The recorded agent has a bug of its own: it changes addresses and never tells the "
        "carrier. The fix makes a call that no recording has, so a stub answers that. Two checks "
        "then score each run, before and after.",
    )
    rules = Rules(tools=(STUB,))
    replay(FIXED_AGENT, ReplayOptions(on_miss="stub", checks=CHECKS, gate="checks", rules=rules))

    chapter("Next", "Look around, or put @agent on your own agent and call it once.")
    demo = ["--demo", *log_flags(replace(settings, log=own.log), "topic", same_shell=True)]
    view = ["report", *demo, "--html", "demo.html"] if missing_packages() else ["serve", *demo]
    for purpose, words in (
        ("List the recorded runs:", ["list", *log_flags(own, "topic", same_shell=True)]),
        ("See the replays in a browser:", view),
        ("Learn how to replay your own agent:", ["run", "--help"]),
    ):
        printer.line(f"  {purpose}")
        printer.command(command_line(*words))
    return exits.OK if codes == [exits.OK, exits.DIVERGED, exits.OK] else exits.NO_ANSWER


def _record(settings: Settings) -> str:
    """Records the sample runs, and returns the offsets at which they start."""
    from replay_engine.consumers.demo.agents import support
    from replay_engine.consumers.demo.shop import questions
    from replay_engine.log import open_log
    from replay_engine.recording import setup

    with open_log(settings, create=True) as log:
        log.create(settings.topic)
        ends = log.spans(settings.topic)
    setup.configure(
        log=settings.log,
        topic=settings.topic,
        sample=1,
        strict=True,
        kafka_config=settings.kafka_config,
        schema_registry=settings.schema_registry,
    )
    try:
        for question in islice(questions(), _RUNS):
            support(question)
        if not setup.flush():
            raise LogError(f"The demo's runs did not reach {settings.log} in time.")
    finally:
        setup.reset()
    return ",".join(f"{partition}:{span.stop}" for partition, span in ends.items())
