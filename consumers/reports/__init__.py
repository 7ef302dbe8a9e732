"""A replay as a file: HTML to read, Markdown for a pull request, JUnit for a CI server."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from replay_engine.errors import UsageError
from replay_engine.settings import Settings

if TYPE_CHECKING:
    from replay_engine.consumers.reports.data import ReportData
    from replay_engine.log.protocol import Log

Target: TypeAlias = str | Path | None


def check_paths(*, html: Target = None, markdown: Target = None, junit: Target = None) -> None:
    """Raises `UsageError` for a report that could not be written. Call it before replaying."""
    seen: dict[Path, str] = {}
    for flag, target in (("--html", html), ("--markdown", markdown), ("--junit", junit)):
        if target is None:
            continue
        path = Path(target).absolute()
        nearest = next(one for one in (path, *path.parents) if os.path.exists(one))
        if nearest.is_dir() == (nearest == path):
            what = "a folder" if nearest == path else "not a folder"
            raise UsageError(f"{flag} cannot write {target}: {nearest} is {what}.")
        if not os.access(nearest, os.W_OK):
            raise UsageError(f"{flag} cannot write {target}: {nearest} is not writable.")
        if (other := seen.setdefault(path.resolve(), flag)) != flag:
            raise UsageError(f"{other} and {flag} both name {target}. Give each its own file.")


def write_reports(
    log: "Log",
    settings: Settings,
    replay_id: str,
    *,
    html: Target = None,
    markdown: Target = None,
    junit: Target = None,
) -> None:
    """Writes each report that has a path, from what the results topic holds of the replay."""
    if (html, markdown, junit) != (None, None, None):
        from replay_engine.consumers.reports.data import read_report_data

        write(read_report_data(log, settings, replay_id), html=html, markdown=markdown, junit=junit)


def write(
    subject: "ReportData", *, html: Target = None, markdown: Target = None, junit: Target = None
) -> None:
    """`write_reports`, for a replay that has been read already."""
    from replay_engine.consumers.reports.html import html_report
    from replay_engine.consumers.reports.junit import junit_report
    from replay_engine.consumers.reports.markdown import markdown_report

    for target, report in ((markdown, markdown_report), (junit, junit_report), (html, html_report)):
        if target is not None:
            text, path = report(subject), Path(target)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
