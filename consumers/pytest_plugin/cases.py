"""One run of a suite, as the `replay` argument of a test."""

import io
import os
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pytest
from rich.console import Console

from replay_engine.capture.fetches import finding_with
from replay_engine.consumers.command_lines import command_line, nearby
from replay_engine.consumers.terminal.printer import Printer
from replay_engine.consumers.terminal.verdicts import print_result
from replay_engine.consumers.text import one_line, safe, short_id
from replay_engine.diffing.extras import untested_of
from replay_engine.diffing.verdicts import Result
from replay_engine.errors import ReplayEngineError, UsageError
from replay_engine.replaying.in_process import areplay_run, options_of, replay_run
from replay_engine.replaying.sandbox.process import importing
from replay_engine.results.checks import summarise
from replay_engine.runs.run import Run
from replay_engine.runs.selection import Selection
from replay_engine.settings import configured_settings
from replay_engine.store.fetches import find_fetch
from replay_engine.store.reader import select_runs

_SHOWN_DIVERGENCES = 5
_WIDTH = 100


class ReplayCase:
    """Call it with the agent to replay this case's run. In an async test, await the call."""

    def __init__(self, run: Run, suite: Path, options: Mapping[str, Any], *, awaited: bool) -> None:
        self.run = run
        self.label = f"{one_line(run.name, 60)}-{short_id(run.id)}"
        self.keywords = {run.id, *(f"{key}:{value}" for key, value in run.tags.items())}
        self._suite = suite
        self._options = options
        self._awaited = awaited
        self._has_verdict = False

    def __call__(self, agent: Callable[..., Any] | str | None = None, **options: Any) -> Any:
        """Returns the `Result`, and fails the test unless that is identical or equivalent.

        With `gate="checks"` it fails only if a check is worse or unknown, as long as one applies.
        `agent` may be `"module:function"`, which is imported as a replay would import it: with
        dummy keys and no network. The options are those of `replay_run`.
        """
        __tracebackhide__ = True
        options = {"suite": self._suite, **self._options, **options}
        candidate = self._imported(agent, options) if isinstance(agent, str) else agent
        if self._awaited:
            return self._replay_async(candidate, options)
        return self._check(replay_run(self.run, candidate, **options))

    def __repr__(self) -> str:
        return f"<Replay of {self.label}>"

    @contextmanager
    def required(self) -> Iterator[None]:
        """Fails the test that runs inside it, if that ends without a verdict."""
        self._has_verdict = False
        yield
        if not self._has_verdict:
            call = "await replay(agent)" if self._awaited else "replay(agent)"
            pytest.fail(f"The test never replayed its run. Add `{call}`.", pytrace=False)

    async def _replay_async(
        self, agent: Callable[..., Any] | None, options: Mapping[str, Any]
    ) -> Result:
        return self._check(await areplay_run(self.run, agent, **options))

    def _imported(self, target: str, given: Mapping[str, Any]) -> Any:
        settings = configured_settings()
        sandbox = options_of(settings, given)
        with (
            finding_with(partial(find_fetch, settings, self._suite)),
            importing(sandbox, self.run.typed_details),
        ):
            return pkgutil.resolve_name(target)

    def _check(self, result: Result) -> Result:
        self._has_verdict = True
        if not _passes(result) or _lacks_required_safety(result):
            pytest.fail(self._failure_message(result), pytrace=False)
        return result

    def _failure_message(self, result: Result) -> str:
        text = io.StringIO()
        printer = Printer(Console(file=text, width=_WIDTH, color_system=None))
        print_result(printer, result, most=_SHOWN_DIVERGENCES)
        for check in result.checks:
            if check.outcome != "unknown" and (why := summarise(check.check, [check]).reason):
                printer.row([], f"{check.check}: {why}", lines=4)
        printer.gap()
        show = command_line("show", short_id(self.run.id), "--suite", nearby(str(self._suite)))
        printer.line(f"The recording: {show}")
        return text.getvalue().rstrip()


def _passes(result: Result) -> bool:
    plan = result.candidate.plan
    if plan and plan.options.gate == "checks" and result.checks:
        return all(
            summarise(one.check, [one]).answer in ("better", "same") for one in result.checks
        )
    return result.verdict in ("identical", "equivalent")


def _lacks_required_safety(result: Result) -> bool:
    plan = result.candidate.plan
    if plan is None or not plan.options.require_safe:
        return False
    unread = plan.options.gate == "divergence" and result.event.unchecked_texts
    return bool(unread) or any(one.changed for one in untested_of(result.event))


class _UnusableSuite:
    """Stands for a suite that cannot be used, so that one test fails and not the whole session."""

    label = "unusable"
    keywords = ()

    def __init__(self, why: str) -> None:
        self._why = why

    def required(self) -> None:
        pytest.fail(safe(self._why), pytrace=False)


def cases(
    folders: Sequence[Path], awaited: bool, marker: pytest.Mark
) -> Sequence[ReplayCase | _UnusableSuite]:
    """The runs that a marker selects. A relative path is tried from each of `folders`."""
    options = dict(marker.kwargs)
    try:
        files = [*marker.args, *([options.pop("file")] if "file" in options else [])]
        if len(files) != 1 or not isinstance(files[0], str | os.PathLike):
            raise UsageError(f'The marker takes one file, as in {marker.name}("suite.avro").')
        paths = [folder / files[0] for folder in folders]
        suite = next(filter(Path.exists, paths), paths[0])
        selection = Selection(
            suite=suite,
            name=options.pop("name", None),
            status=options.pop("status", None),
            tags={key: str(value) for key, value in options.pop("tags", {}).items()},
        )
        # Read now, because a test may change the current folder.
        settings = configured_settings()
        options.setdefault("rules", settings.rules)
        runs = list(select_runs(settings, selection))
    except ReplayEngineError as error:
        return [_UnusableSuite(str(error))]
    if not runs:
        return [_UnusableSuite(f"The marker selects no run of {suite}, so nothing is tested.")]
    return [ReplayCase(run, suite, options, awaited=awaited) for run in runs]
