"""Writes the files in `v1/`: `python -m tests.golden.make`.

Once a format is released its files never change, because users have data like them.
"""

import shutil
import tempfile
from pathlib import Path

from replay_engine.log import blocks
from replay_engine.log.kafka.config import Destination
from replay_engine.log.spool.spool import Spool
from replay_engine.log.sqlite.embedded import EmbeddedLog
from replay_engine.schemas import codec
from tests.golden.events import CHUNK, RESULTS, TRACES

FOLDER = Path(__file__).with_name("v1")
DESTINATION = Destination("kafka://127.0.0.1:9092")
VALUES = {f"{n:02}-{event.kind}.bin": event for n, event in enumerate((*TRACES, CHUNK, *RESULTS))}


def main():
    FOLDER.mkdir(exist_ok=True)
    for name, event in VALUES.items():
        (FOLDER / name).write_bytes(codec.encode(event))
    with tempfile.TemporaryDirectory() as scratch:
        with EmbeddedLog(Path(scratch, "log.db"), create=True) as log:
            log.append("traces", TRACES)
            log.append("results", RESULTS)
        spool = Spool(scratch)
        spool.add(DESTINATION, 1, "traces", list(blocks.pack(TRACES)))
        spool.close()
        for name in ("log.db", "spool.db"):
            shutil.copyfile(Path(scratch, name), FOLDER / name)


if __name__ == "__main__":
    main()
