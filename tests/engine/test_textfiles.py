import gzip
import io
import zlib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay_engine import textfiles
from replay_engine.errors import InputError
from replay_engine.settings import load_settings
from replay_engine.textfiles import open_input, read_text

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"]


def saved(data):
    Path("file").write_bytes(data)
    return "file"


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r\n\0"))),
    st.sampled_from(ENCODINGS),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.booleans(),
)
def test_every_way_of_saving_gives_the_same_text(lines, encoding, newline, zipped):
    lines = ["You are a helpful agent, and you answer briefly.", *lines]
    data = newline.join(lines).encode(encoding)
    assert read_text(saved(gzip.compress(data) if zipped else data)) == "\n".join(lines)


def test_a_stray_zero_does_not_make_a_short_file_utf_16():
    assert read_text(saved(b"Be brief.\0\n")) == "Be brief.\0\n"
    assert read_text(saved("Hi".encode("utf-16-le"))) == "Hi"


def test_gzip_files_that_were_joined_are_read_whole():
    assert read_text(saved(gzip.compress(b"a" * 2**20) + gzip.compress(b"b"))).endswith("ab")


def test_settings_saved_by_notepad_are_read():
    Path("pyproject.toml").write_bytes('[tool.replay-engine]\r\ntopic = "a"\r\n'.encode("utf-16"))
    assert load_settings().topic == "a"


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        ("one\ncafé".encode("cp1252"), "file, line 2: not UTF-8 or UTF-16. Save it as UTF-8."),
        ("one".encode("utf-16")[:-1], "line 1: not UTF-8"),
        (gzip.compress(b"text")[:-4], "cut short"),
        (gzip.compress(b"text")[:-8] + b"12345678", "damaged gzip data"),
        (gzip.compress(b"x" * (2**24 + 1), 1), "larger than the limit of 16 MiB"),
    ],
    ids=range(5),
)
def test_a_file_that_cannot_be_read_says_why(data, reason):
    with pytest.raises(InputError, match=reason):
        read_text(saved(data))


def test_gzip_that_expands_too_far_is_refused_early(monkeypatch):
    monkeypatch.setattr(textfiles, "MAX_EXPANDED", 2**20)
    blocks = []
    with open_input(saved(gzip.compress(b" " * 2**24))) as source:
        with pytest.raises(InputError, match="over 1 MiB and over 200 times its size"):
            blocks.extend(map(len, source.blocks()))
        assert sum(blocks) < 2**22


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("opening", ["“", "一言で", "🙂 "])
def test_a_prompt_need_not_open_with_ascii(opening, encoding):
    assert read_text(saved(f"{opening}Be brief.".encode(encoding))) == f"{opening}Be brief."


def test_zeros_that_a_crash_left_at_the_start_do_not_decide_the_encoding():
    assert read_text(saved(b"\0" * 9 + "\ncafé".encode())).endswith("\ncafé")


class Trickle(io.RawIOBase):
    """A pipe whose writer sends one byte at a time."""

    def __init__(self, data):
        self.data = io.BytesIO(data)

    def readable(self):
        return True

    def readinto(self, buffer):
        return self.data.readinto(memoryview(buffer)[:1])


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_standard_input_is_read_however_slowly_it_comes(monkeypatch, pack):
    stdin = io.TextIOWrapper(io.BufferedReader(Trickle(pack("Be brief.".encode("utf-32")))))
    monkeypatch.setattr("sys.stdin", stdin)
    assert read_text("-") == "Be brief."
    assert not stdin.closed


@pytest.mark.parametrize("lost", [1, 8, 9, 1000, 100_000])
def test_a_torn_gzip_file_gives_all_the_text_that_it_holds(lost):
    torn = gzip.compress(" ".join(map(str, range(200_000))).encode(), 1)[:-lost]
    pieces = []
    with open_input(saved(torn)) as source, pytest.raises(InputError, match="cut short"):
        pieces.extend(source.text())
    assert "".join(pieces).encode() == zlib.decompressobj(wbits=31).decompress(torn)
