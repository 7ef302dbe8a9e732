"""The values that one run drew by chance. `draws` fills it, and a replay empties it."""

from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence

from replay_engine.capture.project import defines_function
from replay_engine.jsontext import Json

MAX_DRAWS = 10_000


class DrawLog:
    """Holds the first `MAX_DRAWS` values of a run. In a replay, `recorded` has the baseline's."""

    def __init__(self, recorded: Mapping[str, Sequence[Json]] | None = None) -> None:
        self.seeded = False
        """The run has seeded `random`, so the seed decides and not the recording."""
        self._left = {key: deque(values) for key, values in (recorded or {}).items()}
        self._taken: dict[str, list[Json]] = defaultdict(list)
        self._count = 0

    def take(self, kind: str, branch: str, site: str, fresh: Callable[[], Json]) -> Json:
        """The next recorded value of this kind, branch and site, or else `fresh()`.

        `site` names a function: `qualname` for the user's, and `package:qualname` for a library's.
        No recorded value is given twice, so a replay gets what chance could have given it.
        """
        if self._count >= MAX_DRAWS or (self.seeded and kind.startswith(("random", "bits"))):
            return fresh()
        key = f"{kind} {site} {branch}"
        try:
            value = (self._left.get(key) or self._nearest(kind, site)).popleft()
        except IndexError:
            value = fresh()
        self._count += 1
        self._taken[key].append(value)
        return value

    def to_store(self) -> dict[str, list[Json]]:
        return {key: list(values) for key, values in list(self._taken.items())}

    def _nearest(self, kind: str, site: str) -> deque[Json]:
        """The values of the site in another branch, or else of a function that has been renamed."""
        sites = [
            (key.split(" ")[1], left)
            for key, left in self._left.items()
            if key.startswith(f"{kind} ")
        ]
        if any(other == site for other, _ in sites) or ":" in site:
            return next((left for other, left in sites if left and other == site), deque())
        gone = (
            left
            for other, left in sites
            if left and ":" not in other and not defines_function(other)
        )
        return next(gone, deque())
