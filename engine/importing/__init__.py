"""Turns transcripts and other tools' traces into runs. Start at `importer.py`.

`records.py` streams a file's JSON records, and a module in `formats/` reads each as a `Draft` (a
whole run) or as `Span`s. `traces.py` makes a draft of each trace's spans, whose attributes
`conventions/` interprets. `drafts.py` writes a draft as events. `chat/` reads messages for all.

To add a format, write a module in `formats/` with `recognises(record)` and `read(record)`, as
`jaeger.py` does, and add a line to `FORMATS` in `formats/__init__.py`. For new span attributes, add
a module to `conventions/` and to its `CONVENTIONS`. A run's id is a digest of its spans or its
draft's `identity`, so what a released format puts in them must never change.
"""
