"""A sample agent for `replay-engine demo`. `python -m` on this package keeps recording its runs."""

from dataclasses import replace

from replay_engine.rules import ToolRule
from replay_engine.settings import Settings

AGENT = f"{__name__}.agents:support"
FAULTY_AGENT = f"{__name__}.agents:faulty"
FIXED_AGENT = f"{__name__}.agents:fixed"
CHECKS = (f"{__name__}.checks:carrier_is_told", f"{__name__}.checks:refund_fits_the_price")
STUB = ToolRule("notify_carrier", stub=f"{__name__}.checks:notify_carrier")


def demo_settings(settings: Settings) -> Settings:
    """The same log, with topics of the demo's own and none of a project's rules."""
    return replace(
        settings,
        log=f"{settings.home}/log.db" if settings.log == "off" else settings.log,
        topic=f"demo-{settings.topic}",
        replay_topic=f"demo-{settings.replay_topic}",
        results_topic=f"demo-{settings.results_topic}",
        agent=AGENT,
        setup=None,
        ignore=(),
        mask=(),
        tools=(),
    )
