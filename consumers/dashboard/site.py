"""The pages. Each looks something up, and hands it to a view."""

from contextlib import suppress

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from replay_engine.consumers.command_lines import TOPICS, command_line, log_flags
from replay_engine.consumers.dashboard import requests
from replay_engine.consumers.dashboard.board import NotFoundError
from replay_engine.consumers.dashboard.following import Follower
from replay_engine.consumers.dashboard.requests import dashboard_of, given, segment, whole_number
from replay_engine.consumers.dashboard.state import Dashboard
from replay_engine.consumers.demo import demo_settings
from replay_engine.consumers.pages import plots, views
from replay_engine.consumers.pages.links import ServerLinks, address
from replay_engine.consumers.pages.paging import Page, page_of
from replay_engine.consumers.pages.rendering import View, asset, render, view
from replay_engine.consumers.pages.views import RUNS_A_PAGE
from replay_engine.consumers.text import counted
from replay_engine.errors import LogError
from replay_engine.runs.selection import STATUSES

_LINKS = ServerLinks()
_REPLAYS_A_PAGE = 20
_PLOTTED_REPLAYS = 100
_ASSETS = {"app.css": "text/css", "app.js": "text/javascript", "icon.svg": "image/svg+xml"}


def framed(request: Request, shown: View, status: int = 200, **watch: object) -> Response:
    """A whole page. It stays up to date with what `watch` names, as `/changes` takes it."""
    dashboard = dashboard_of(request)
    section = "runs" if request.url.path.startswith("/runs") else "replays"
    page = render(
        "page.html",
        title=shown.title,
        html=shown.html,
        section=section,
        changes=address("changes", **watch) if watch else None,
        notices=_notices(dashboard.traces if section == "runs" else dashboard.results),
    )
    return HTMLResponse(page, status)


def _notices(follower: Follower) -> list[str]:
    notices = []
    if follower.state == "loading":
        notices.append(f"Still reading the topic {follower.topic}. What is shown is not all of it.")
    if follower.problem:
        notices.append(f"What is shown may be out of date. {follower.problem}")
    if follower.unreadable:
        records = counted(follower.unreadable, "record")
        notices.append(
            f"{records} in {follower.topic} could not be read. The server's log says why."
        )
    return notices


def _replays(request: Request) -> Response:
    dashboard = dashboard_of(request)
    first_steps = _first_steps(dashboard)
    with dashboard.results.lock:
        replays = dashboard.board.newest_first()
        page = page_of(replays, len(replays), whole_number(request, "offset"), _REPLAYS_A_PAGE)
        summarised = [(replay, replay.summary()) for replay in page.items]
        lines = [replay.rates() for replay in replays[:_PLOTTED_REPLAYS]]
        shown = view(
            "Replays",
            "replays.html",
            links=_LINKS,
            topic=dashboard.results.topic,
            page=Page(summarised, page.offset, page.limit, page.total),
            trend=plots.trend(lines),
            **first_steps,
        )
    return framed(request, shown, of="replays")


def _first_steps(dashboard: Dashboard) -> dict[str, object]:
    """The commands that the list of replays suggests while it is empty."""
    settings, demo_recorded = dashboard.settings, False
    if not dashboard.board.replays and dashboard.results.state != "failing":
        with suppress(LogError):
            demo_recorded = dashboard.has_topic(demo_settings(settings).results_topic)
    agent = settings.agent if len(dashboard.catalogue) else None
    everywhere = log_flags(settings, *TOPICS)
    where = everywhere if demo_recorded else log_flags(settings)
    # This server may be holding the default port.
    serve = command_line("serve", "--demo", "--port", "0", *where)
    return {
        "can_replay": agent is not None,
        "run_command": command_line(
            "run", "--agent", agent or "your_module:your_agent", *everywhere
        ),
        "demo_recorded": demo_recorded,
        "demo_command": serve if demo_recorded else f"{command_line('demo', *where)} && {serve}",
    }


def _replay(request: Request) -> Response:
    verdict, offset = requests.verdict_of(request), whole_number(request, "offset")
    with dashboard_of(request).replay(segment(request, "replay")) as replay:
        shown = views.replay_view(replay, _LINKS, verdict, offset)
    return framed(request, shown, replay=replay.id)


def _group(request: Request) -> Response:
    with dashboard_of(request).replay(segment(request, "replay")) as replay:
        group = requests.group_of(replay, segment(request, "group"))
        shown = views.group_view(replay, group, _LINKS, whole_number(request, "offset"))
    return framed(request, shown, replay=replay.id)


def _comparison(request: Request) -> Response:
    dashboard = dashboard_of(request)
    replay_id, run_id = segment(request, "replay"), segment(request, "run")
    attempt = dashboard.attempt(replay_id, run_id)
    with dashboard.replay(replay_id) as replay:
        position = views.position_of(replay, run_id)
    span = range(whole_number(request, "start"), whole_number(request, "stop"))
    return framed(request, views.comparison_view(attempt, position, _LINKS, span or None))


def _runs(request: Request) -> Response:
    dashboard = dashboard_of(request)
    selection, offset = requests.selection_of(request), whole_number(request, "offset")
    scanned = None
    if selection.text and given(request, "inside"):
        matches, scanned = dashboard.search_inside(selection, offset, RUNS_A_PAGE)
        page = page_of(matches, len(matches), 0, RUNS_A_PAGE)
    else:
        selected = dashboard.select(selection)
        page = page_of(selected, len(selected), offset, RUNS_A_PAGE)
    with dashboard.traces.lock:
        shown = view(
            "Recorded runs",
            "runs.html",
            links=_LINKS,
            topic=dashboard.traces.topic,
            recorded=len(dashboard.catalogue),
            choices=dashboard.catalogue.choices(),
            statuses=list(STATUSES),
            query={name: given(request, name) or "" for name in requests.FILTERS},
            page=page,
            scanned=scanned,
            command=command_line("import", *log_flags(dashboard.settings, "topic"), "traces.jsonl"),
        )
    return framed(request, shown) if scanned else framed(request, shown, of="runs")


def _timeline(request: Request) -> Response:
    context = {"replay": given(request, "replay")}
    run = dashboard_of(request).run(segment(request, "run"), context["replay"])
    shown = views.timeline_view(run, _LINKS, context, whole_number(request, "offset"))
    return framed(request, shown)


def _step(request: Request) -> Response:
    context = {"replay": given(request, "replay")}
    run = dashboard_of(request).run(segment(request, "run"), context["replay"])
    index = segment(request, "step")
    step = next((step for step in run.steps if str(step.index) == index), None)
    if step is None:
        raise NotFoundError(f"The run has no step {index}. It has {len(run.steps):,}.")
    offset = whole_number(request, "offset") if given(request, "offset") else None
    return framed(request, views.step_view(run, step, _LINKS, context, offset))


def _asset(request: Request) -> Response:
    name = request.path_params["name"]
    if name not in _ASSETS:
        raise NotFoundError(f"There is no asset {name!r}.")
    return Response(asset(name), media_type=_ASSETS[name])


ROUTES = [
    Route("/", _replays),
    Route("/replays/{replay}", _replay),
    Route("/replays/{replay}/groups/{group}", _group),
    Route("/replays/{replay}/runs/{run}", _comparison),
    Route("/runs", _runs),
    Route("/runs/{run}", _timeline),
    Route("/runs/{run}/steps/{step}", _step),
    Route("/static/{name}", _asset),
]
