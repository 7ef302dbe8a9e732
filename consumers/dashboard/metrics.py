"""`/metrics` for Prometheus, and `/healthz`."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from replay_engine.consumers.dashboard.requests import dashboard_of
from replay_engine.consumers.dashboard.state import Dashboard
from replay_engine.consumers.metrics import gauge
from replay_engine.results.index import VERDICTS

# The format of `generate_latest`. Starlette adds the charset.
_MEDIA_TYPE = "text/plain; version=0.0.4"


@dataclass(frozen=True)
class _DashboardCollector(Collector):
    """Reports gauges only, since the figures come from the log and a retry replaces a verdict."""

    dashboard: Dashboard

    def collect(self) -> Iterator[Metric]:
        dashboard = self.dashboard
        counts: Counter[tuple[str, str]] = Counter()
        with dashboard.results.lock:
            for replay in dashboard.results_index.replays.values():
                counts.update(replay.by_agent)
        meaning = "Verdicts that stand, in all replays."
        verdicts = gauge("dashboard_verdicts", meaning, labels=["agent", "verdict"])
        for agent in sorted({agent for agent, _ in counts}):
            for verdict in VERDICTS:
                verdicts.add_metric([agent, verdict], counts[agent, verdict])
        meaning = "1 if the dashboard has caught up with the topic."
        current = gauge("dashboard_current", meaning, labels=["topic"])
        unreadable = gauge(
            "dashboard_unreadable_records", "Records that were skipped.", labels=["topic"]
        )
        for indexer in (dashboard.results, dashboard.traces):
            current.add_metric([indexer.topic], indexer.state in ("live", "waiting"))
            unreadable.add_metric([indexer.topic], indexer.unreadable)
        yield from (verdicts, current, unreadable)


def _metrics(request: Request) -> Response:
    text = generate_latest(_DashboardCollector(dashboard_of(request)))
    return Response(text, media_type=_MEDIA_TYPE)


async def _health(request: Request) -> Response:
    """Answers without a token, and so gives no names and no reasons."""
    dashboard = dashboard_of(request)
    states = {"results": dashboard.results.state, "traces": dashboard.traces.state}
    failing = "failing" in states.values()
    return JSONResponse(
        {"status": "failing" if failing else "ok", **states}, 503 if failing else 200
    )


ROUTES = [Route("/metrics", _metrics), Route("/healthz", _health)]
