"""The read-only JSON API."""

import json
from collections.abc import Callable, Iterable
from dataclasses import asdict
from typing import TypeVar

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from replay_engine.consumers.dashboard import requests
from replay_engine.consumers.dashboard.board import event_document
from replay_engine.consumers.dashboard.catalogue import Listed
from replay_engine.consumers.dashboard.requests import dashboard_of, given, segment, whole_number
from replay_engine.consumers.documents import entry_document, step_document
from replay_engine.consumers.pages import views
from replay_engine.consumers.pages.paging import page_of
from replay_engine.errors import UsageError
from replay_engine.jsontext import Json
from replay_engine.results.groups import Group, UnjudgedGroup
from replay_engine.results.index import ReplayIndex
from replay_engine.results.tally import VerdictRow

_Item = TypeVar("_Item")


def json_response(document: Json, status: int = 200) -> Response:
    try:
        text = json.dumps(document, allow_nan=False)
    except ValueError:
        # JSON has no NaN or Infinity, so they go as text.
        text = json.dumps(json.loads(json.dumps(document), parse_constant=str))
    return Response(text, status, media_type="application/json")


def _listing(
    request: Request,
    items: Iterable[_Item],
    total: int,
    document: Callable[[_Item], Json],
    most: int = 1000,
) -> Response:
    offset, limit = (
        whole_number(request, "offset"),
        whole_number(request, "limit", most // 10, most),
    )
    page = page_of(items, total, offset, limit)
    return json_response(
        {"items": list(map(document, page.items)), "total": total, "next": page.next}
    )


def _replay_document(replay: ReplayIndex) -> Json:
    summary = replay.summary()
    return {
        "replay_id": replay.id,
        "ended": replay.ended,
        "planned": replay.planned,
        "updated_us": replay.latest_us,
        "answer": asdict(replay.answer(summary)),
        "summary": event_document(summary),
    }


def _group_document(group: Group | UnjudgedGroup) -> Json:
    return {
        "key": views.group_key(group),
        "kind": views.group_kind(group),
        "title": views.group_title(group),
        "runs": group.runs,
        "example": event_document(group.example) if isinstance(group, Group) else None,
    }


def _row_document(row: VerdictRow) -> Json:
    return row._asdict() | {"group": row.group and views.group_key(row.group)}


def _listed_document(run: Listed) -> Json:
    names = ("id", "name", "tags", "status", "started_us", "duration_us", "step_count")
    return {name: getattr(run, name) for name in names}


def _replays(request: Request) -> Response:
    dashboard = dashboard_of(request)
    with dashboard.results.lock:
        replays = dashboard.board.newest_first()
        return _listing(request, replays, len(replays), _replay_document)


def _replay(request: Request) -> Response:
    with dashboard_of(request).replay(segment(request, "replay")) as replay:
        return json_response(_replay_document(replay))


def _groups(request: Request) -> Response:
    with dashboard_of(request).replay(segment(request, "replay")) as replay:
        groups = views.ranked_groups(replay)
        return _listing(request, groups, len(groups), _group_document)


def _verdicts(request: Request) -> Response:
    verdict, key = requests.verdict_of(request), given(request, "group")
    if verdict and key:
        raise UsageError("Give either verdict or group, not both.")
    with dashboard_of(request).replay(segment(request, "replay")) as replay:
        if key is None:
            return _listing(request, replay.rows(verdict), replay.count(verdict), _row_document)
        group = requests.group_of(replay, key)
        rows = (replay.tally.rows[run_id] for run_id in group.run_ids)
        return _listing(request, rows, group.runs, _row_document)


def _verdict(request: Request) -> Response:
    current = dashboard_of(request).current_verdict(
        segment(request, "replay"), segment(request, "run")
    )
    divergences = list(map(event_document, current.divergences))
    return json_response({"verdict": event_document(current.verdict), "divergences": divergences})


def _runs(request: Request) -> Response:
    runs = dashboard_of(request).select(requests.selection_of(request))
    return _listing(request, runs, len(runs), _listed_document)


def _run(request: Request) -> Response:
    run = dashboard_of(request).run(segment(request, "run"), given(request, "replay"))
    return json_response(entry_document(run) | {"input": run.input, "output": run.output})


def _steps(request: Request) -> Response:
    """In pages, because each model step holds its whole request."""
    run = dashboard_of(request).run(segment(request, "run"), given(request, "replay"))
    return _listing(request, run.steps, len(run.steps), step_document, most=100)


ROUTES = [
    Route("/api/replays", _replays),
    Route("/api/replays/{replay}", _replay),
    Route("/api/replays/{replay}/groups", _groups),
    Route("/api/replays/{replay}/runs", _verdicts),
    Route("/api/replays/{replay}/runs/{run}", _verdict),
    Route("/api/runs", _runs),
    Route("/api/runs/{run}", _run),
    Route("/api/runs/{run}/steps", _steps),
]
