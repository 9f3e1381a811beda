import bz2
import gzip
import lzma
from pathlib import Path

import pytest

from tickwork.blueprints.blueprint import Blueprint
from tickwork.runtime.tools.base import ToolContext
from tickwork.runtime.tools.modules import load_module

FOLDER = Path(Blueprint.load("log-triage").folder)


@pytest.fixture
def module():
    return load_module(FOLDER / "count_messages.py")


@pytest.fixture
def count(module, work):
    def count(data):
        (work / "log").write_bytes(data)
        return module.count_messages(ToolContext(workdir=work), "log").splitlines()

    return count


@pytest.mark.parametrize(
    ("line", "row"),
    [
        ("2026-01-02 03:04:0#,123 ERROR db: lost after #0 ms", "error: `db: lost after <n> ms`"),
        ("2026-01-02T03:04:0#Z [WARN] job a1b2c3d# is late", "warning: `job <id> is late`"),
        ("Jan  # 03:04:05 h# app[9#]: Failed to start x", "error: `app: Failed to start x`"),
        (
            "Jan  # 03:04:05 h# kernel: [ 1#.5] I/O error on sda",
            "error: `kernel: I/O error on sda`",
        ),
        ("[Fri Jan 02 03:04:0# 2026] [core:error] [pid #] no 10.0.0.#", "error: `no <ip>`"),
        ('time="2026-01-02T03:04:0#Z" level=error msg="status 502"', 'error: `msg="status 502"`'),
        ("E0102 03:04:0#.000001 # sync.go:88] gone", "error: `<n> sync.go:<n>] gone`"),
        ('{"level":50,"time":#,"msg":"no\\nroom"}', "error: `no room`"),
        ('::1 - - [0#/Jan/2026] "GET /a/#?b=# HTTP/1.1" 502 0', "error: `HTTP 502 GET /a/<n>`"),
        ("\x1b[31mERROR\x1b[0m disk # is full", "error: `disk <n> is full`"),
        ("    raise KeyError(name)\nKeyError: 'name'", "error: `KeyError: 'name'`"),
        ("2026-01-02 03:04:0# INFO retry: an error was handled", None),
        ("status installed libgpg-error0:amd64 liberror-perl 1.#", None),
        ("checked error.log: 0 failed, no error", None),
        ('::1 - - [0#/Jan/2026] "GET /error HTTP/1.1" 200 0', None),
    ],
)
def test_lines_that_differ_only_in_detail_are_one_message(count, line, row):
    text = "\n".join(line.replace("#", digit) for digit in "123")
    assert count(text.encode())[1:] == ([f"3 x {row}"] if row else [])


@pytest.mark.parametrize(
    "pack",
    [
        gzip.compress,
        bz2.compress,
        lzma.compress,
        lambda data: data.decode().replace("\n", "\r\n").encode("utf-16"),
        lambda data: b"\0" * 10_000 + data,
    ],
)
def test_rotated_and_foreign_files_count_the_same(count, pack):
    data = b"ERROR boom\nfine\nERROR boom\n"
    assert count(pack(data)) == ["log: 3 lines, 2 errors, 0 warnings.", "2 x error: `boom`"]


def test_binary_files_are_skipped_and_damaged_ones_say_so(count):
    assert count(b"\7\0\0\0error") == ["log: skipped, as it is not text."]
    assert "damaged" in count(gzip.compress(b"ERROR boom\n" * 100)[:-9])[1]


def test_counts_hold_across_blocks_long_lines_and_endless_variety(count, module, monkeypatch):
    monkeypatch.setattr(module, "BLOCK", 1000)
    monkeypatch.setattr(module, "MAX_GROUPS", 100)
    rare = (f"ERROR {chr(0x4E00 + n)}\nERROR common\n" for n in range(500))
    lines = count(("x" * 50_000 + "\n" + "".join(rare)).encode())
    assert lines[0] == "log: 1001 lines, 1000 errors, 0 warnings."
    assert lines[1].startswith("Incomplete") and lines[2] == "500 x error: `common`"
