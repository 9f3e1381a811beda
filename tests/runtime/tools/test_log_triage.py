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
        ("2026-01-02T03:04:0#Z [WARN] job a1b2c3d# is late", "warning: `job <n> is late`"),
        ("Jan  # 03:04:05 h# app[9#]: Failed to start x", "error: `app: Failed to start x`"),
        (
            "Jan  # 03:04:05 h# kernel: [ 1#.5] I/O error on sda",
            "error: `kernel: I/O error on sda`",
        ),
        ("[Fri Jan 02 03:04:0# 2026] [core:error] [pid #] no 10.0.0.#", "error: `no <ip>`"),
        ('time="2026-01-02T03:04:0#Z" level=error msg="status 502"', "error: `status 502`"),
        ("E0102 03:04:0#.000001 # sync.go:88] gone", "error: `sync.go: gone`"),
        ('{"level":50,"time":#,"msg":"no\\nroom"}', "error: `no room`"),
        ('::1 - - [0#/Jan/2026] "GET /a/#?b=# HTTP/1.1" 502 0', "error: `HTTP 502 GET /a/<n>`"),
        ("\x1b[31mERROR\x1b[0m disk # is full", "error: `disk <n> is full`"),
        ("    raise KeyError(name)\nKeyError: 'name'", "error: `KeyError: 'name'`"),
        ("01-02 03:04:0#.120  81#  902 W Fan : too slow", "warning: `Fan: too slow`"),
        ("01-02 03:04:0#.120 E/Fan( 81#): stopped", "error: `Fan: stopped`"),
        ("2026-01-02 03:04:0#, Error      CBS    Store is locked", "error: `CBS Store is locked`"),
        ("2026-01-02T03:04:0#.1Z\twarn\tqueue is long", "warning: `queue is long`"),
        ("[03:04:0# WRN] queue is long", "warning: `queue is long`"),
        ("ERROR:shop:cart # is gone", "error: `shop:cart <n> is gone`"),
        ("26010# 03040# 7# WARN fs.Node: slow", "warning: `fs.Node: slow`"),
        ("26/01/0# 03:04:05 ERROR Runner: lost task #.0", "error: `Runner: lost task <n>`"),
        ("2026-01-02 03:04:0#,1 - WARN  [Peer[id=#]/0:0:Link@7#] - left", "warning: `left`"),
        ("2026-01-02 03:04:0#,1 WARN [Mail sender] a.b.Box: full", "warning: `a.b.Box: full`"),
        ("x.log.# 2026-01-02 03:04:0#.1 2# ERROR a.b [req-#f - -] lost", "error: `a.b lost`"),
        (
            "HOT 176700000# 2026.01.02 R0#-M1-NA 2026-01-02-03.04.0#.1 R0#-M1-NA HW FATAL too hot",
            "error: `HW too hot`",
        ),
        (
            "- 176700000# 2026.01.02 an# Jan 2 03:04:0# an#/an# ntpd[#]: cannot bind",
            "error: `ntpd: cannot bind`",
        ),
        ("20260102-3:4:#:77|Sync|300#|upload failed", "error: `Sync|<n>|upload failed`"),
        (
            "[01.02 03:04:0#] a.exe - w#.example.com:443 error : no route",
            "error: `a.exe - <host> error: no route`",
        ),
        ('ts=# level=warn msg="slow call" err="busy" who=u#', "warning: `slow call: busy`"),
        ('{"log":{"level":"ERROR"},"message":"a","error":{"message":"b"}}', "error: `a: b`"),
        ('{"log":"ERROR disk # is full\\n","stream":"stderr"}', "error: `disk <n> is full`"),
        ("fail: Shop.Cart[#]\n      No stock", "error: `Shop.Cart: No stock`"),
        ("[2026-01-02 03:04:0#] production.ERROR: No cart", "error: `production: No cart`"),
        ("[2026-01-02T03:04:0#.1+00:00] app.WARNING: slow", "warning: `app: slow`"),
        ("[2026-01-02 03:04:0#] local.EMERGENCY: no disk", "error: `local: no disk`"),
        ("[2026-01-02 03:04:0#] production.INFO: Login failed", None),
        ("4# hub temperature 1 critical", "error: `<n> hub temperature <n> critical`"),
        ("entered critical section #", None),
        ("info: Shop.Cart[#]\n      Failed to find a coupon", None),
        ("01-02 03:04:0#.120  811  902 I Fan: ERROR count failed", None),
        ("2026-01-02 03:04:0#, Info       CBS    Failed to open a session", None),
        ("2026-01-02 03:04:0# info Failed to open a session", None),
        ("Jan  # 03:04:05 h app[9#]: <Notice>: Failed to look", None),
        ('level=info msg="ERROR was handled"', None),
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
    ("message", "values"),
    [
        ("block b_{} is lost", ["-4411", "90210", "7"]),
        ("{} is down", ["R01-M0-NA-C:J02-U11", "R17-M1-N4-I:J18-U01"]),
        ("{} is down", ["web1", "web22", "web303"]),
        ("pod api-{} died", ["7d9f8b6c5d-xkqzp", "5c6b7f9d4-a2b9z"]),
        ("job {} is late", ["12345678", "00ab12cd", "deadbeef", "Zk3Pq9xT", "0x1F"]),
        ("no reply from {}", ["10.0.0.1:80", "192.168.7.20", "fe80::1"]),
        ("no reply from {}", ["mail.example.com", "a.b.example.org:443"]),
        ("cannot load {}: too big", ["/srv/a/b", "/home/x/run.bin", "./a.out"]),
        ("cannot load {}: too big", ["/srv/a/b", "/home/x//run.bin", "/srv/a/b///c", "/tmp//a"]),
        ("Failed password for {} from 10.0.0.1", ["root", "git"]),
        ("sent to /{}:", ["10.0.0.1", "10.20.30.140"]),
        ("took {}", ["5ms", "1.25s", "1m30s", "1,200ms"]),
    ],
)
def test_values_do_not_split_a_message(count, message, values):
    [row] = count("".join(f"ERROR {message.format(value)}\n" for value in values).encode())[1:]
    assert row.startswith(f"{len(values)} x ")


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("the connection to the store was refused", "the connection to the store was reset"),
        ("upstream gave status 502", "upstream gave status 404"),
        ("[E1001] rejected", "[E1002] rejected"),
        ("[db] timeout", "[cache] timeout"),
        ("L1 cache fault", "L2 cache fault"),
        ("GET /shop/cart/add broke", "GET /shop/cart/pay broke"),
        ("KeyError: 'name'", "KeyError: 'price'"),
        ("very " * 50 + "hot", "very " * 50 + "cold"),
    ],
)
def test_different_messages_stay_apart(count, one, other):
    rows = count(f"ERROR {one}\nERROR {other}\n".encode())[1:]
    assert len(set(rows)) == 2


PYTHON = 'Traceback (most recent call last):\n  File "a.py", line 1, in f\n    fail("ERROR")\n'
TRACES = {
    "shop.Gone: no cart": f"{PYTHON}KeyError: 'a'\n\nDuring handling of the above exception, "
    f"another exception occurred:\n\n{PYTHON}shop.Gone: no cart\n",
    "java.io.IOException: shut": "java.io.IOException: shut\n\tat a.B.error(B.java:4)\n"
    "Caused by: a.BadException: failed\n\t... 3 more\n",
    "TypeError: no cart": "TypeError: no cart\n    at pay (/a/error.js:1:2)\n    at /a/b.js:3:4 {\n"
    "  code: 'ERROR',\n  [cause]: Error: refused\n}\n",
    "System.Exception: shut": "System.Exception: shut\n ---> System.IO.IOException: failed\n"
    "   at A.B() in B.cs:line 4\n   --- End of inner exception stack trace ---\n   at A.C()\n",
    "panic: no cart": "panic: no cart\n\ngoroutine 1 [running]:\npanic({0x1, 0x2})\n"
    "\t/go/panic.go:7 +0x1\nmain.(*Cart).Error(0x0)\n\t/a/error.go:9 +0x2\nexit status 2\n",
}


@pytest.mark.parametrize("message", TRACES)
def test_a_stack_trace_by_itself_is_one_error(count, message):
    assert count(TRACES[message].encode() * 3)[1:] == [f"3 x error: `{message}`"]


@pytest.mark.parametrize("block", [10, 1 << 20])
@pytest.mark.parametrize("trace", list(TRACES.values())[:-1])
def test_a_stack_trace_belongs_to_the_line_before_it(count, module, monkeypatch, trace, block):
    monkeypatch.setattr(module.counting.log_files, "BLOCK", block)
    text = "".join(f"2026-01-02 03:04:05 {level} no sale\n{trace}" for level in ("ERROR", "WARN"))
    assert count(text.encode() * 2)[1:] == ["2 x error: `no sale`", "2 x warning: `no sale`"]


@pytest.mark.parametrize("trace", list(TRACES.values())[:2])
@pytest.mark.parametrize("header", ["Jan  2 03:04:05 h app[9]: ", "01-02 03:04:05.1 8 9 E app: "])
def test_a_stack_trace_with_a_header_on_each_line_is_one_error(count, header, trace):
    text = "".join(header + line for line in f"sale failed\n{trace}".splitlines(keepends=True))
    assert count(text.encode() * 2)[1:] == ["2 x error: `app: sale failed`"]


def test_an_exception_with_its_own_level_and_no_frames_is_a_message(count):
    header = "01-02 03:04:05.1 8 9 W app: "
    lines = count(f"{header}odd token\n{header}a.CastException: no\n".encode())
    assert lines[0] == "log: 2 lines, 0 errors, 2 warnings."


def test_a_crash_after_a_mild_line_counts_and_a_logged_exception_does_not(count):
    text = "".join(f"2026-01-02 03:04:05 INFO working\n{trace}" for trace in TRACES.values())
    expected = [f"1 x error: `{message}`" for message in TRACES if not message.startswith("java")]
    assert count(text.encode())[1:] == expected


@pytest.mark.parametrize(
    "pack",
    [
        gzip.compress,
        bz2.compress,
        lzma.compress,
        lambda data: data.decode().replace("\n", "\r\n").encode("utf-16"),
        lambda data: b"\0" * 10_000 + data,
        lambda data: data.replace(b"fine\n", b"fine\n\0\0\0"),
    ],
)
def test_rotated_and_foreign_files_count_the_same(count, pack):
    data = b"ERROR boom\nfine\nERROR boom\n"
    assert count(pack(data)) == ["log: 3 lines, 2 errors, 0 warnings.", "2 x error: `boom`"]


def test_binary_files_are_skipped_and_damaged_ones_say_so(count):
    assert count(b"\7\0\0\0error") == ["log: skipped, as it is not text."]
    assert "damaged" in count(gzip.compress(b"ERROR boom\n" * 100)[:-9])[1]


def test_a_json_array_is_not_taken_for_a_clean_log(count):
    assert "JSON array" in count(b'[\n  {\n    "level": "error"\n  }\n]')[1]


def test_counts_hold_across_blocks_long_lines_and_endless_variety(count, module, monkeypatch):
    monkeypatch.setattr(module.counting.log_files, "BLOCK", 1000)
    monkeypatch.setattr(module.counting, "MAX_GROUPS", 100)
    rare = (f"ERROR {chr(0x4E00 + n)}\nERROR common\n" for n in range(500))
    lines = count(("x" * 50_000 + "\n" + "".join(rare)).encode())
    assert lines[0] == "log: 1001 lines, 1000 errors, 0 warnings."
    assert lines[1].startswith("Incomplete") and lines[2] == "500 x error: `common`"
