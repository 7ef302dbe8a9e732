"""The pytest plugin: `@pytest.mark.replay_suite(FILE)` makes a test case of each run in a suite.

pytest imports this in every project that has replay-engine installed. So it adds no fixture and
no option, and imports the engine only on meeting the marker.
"""

import inspect
from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from replay_engine.consumers.pytest_plugin.cases import ReplayCase

MARKER = "replay_suite"
ARGUMENT = "replay"


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{MARKER}(file, name=None, tags=None, status=None, **options): one test case for each "
        f"run of a replay-engine suite. The test takes `{ARGUMENT}` and calls it with the agent.",
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if (marker := metafunc.definition.get_closest_marker(MARKER)) is None:
        return
    if ARGUMENT in metafunc.fixturenames:
        from replay_engine.consumers.pytest_plugin.cases import cases

        folders = (metafunc.definition.path.parent, metafunc.config.rootpath)
        found = cases(folders, inspect.iscoroutinefunction(metafunc.function), marker)
        metafunc.parametrize(ARGUMENT, found, ids=[case.label for case in found])
    elif marker in metafunc.definition.own_markers:
        name = metafunc.definition.name
        pytest.fail(f"{name} is marked {MARKER}, so it must take `{ARGUMENT}`.", pytrace=False)


def pytest_itemcollected(item: pytest.Item) -> None:
    if case := _case(item):
        item.extra_keyword_matches.update(case.keywords)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Fails a test that never replays its run, since it has checked nothing."""
    if (case := _case(item)) is None:
        return (yield)
    with case.required():
        return (yield)


def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    """Runs an async test that no plugin for async tests has claimed."""
    test = pyfuncitem.obj
    if _case(pyfuncitem) is None or not inspect.iscoroutinefunction(test):
        return None
    import asyncio

    wanted = inspect.signature(test).parameters
    asyncio.run(test(**{name: v for name, v in pyfuncitem.funcargs.items() if name in wanted}))
    return True


def _case(item: pytest.Item) -> "ReplayCase | None":
    if item.get_closest_marker(MARKER) is None or not hasattr(item, "callspec"):
        return None
    case: ReplayCase | None = item.callspec.params.get(ARGUMENT)
    return case
