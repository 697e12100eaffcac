import contextlib
import http.server
import threading
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from nudg.base.errors import RunError
from nudg.data.benchmarks.transfer import fetch

PIECE = 2**17
OLD, NEW = (b"PK" + np.random.default_rng(seed).bytes(6 * PIECE - 2) for seed in (0, 1))
DATE = "Wed, 01 Jan 2025 00:00:00 GMT"


@pytest.fixture
def host(monkeypatch):
    """A loopback server of one file. Each answer is cut after the next of `cuts` bytes, while any is left."""
    host = SimpleNamespace(content=OLD, version=("ETag", '"1"'), cuts=[], starts=[], fault=None)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            is_stale = self.headers["If-Range"] != host.version[1] and host.fault != "ignores If-Range"
            if is_stale or host.fault == "ignores Range":
                start = 0
            elif host.fault == "wrong range":
                start -= 1
            host.starts.append(start)
            self.send_response(416 if start and host.fault == "refuses Range" else 206 if start else 200)
            self.send_header(*host.version)
            self.send_header("Content-Length", str(len(host.content) - start))
            if start:
                self.send_header("Content-Range", f"bytes {start}-{len(OLD) - 1}/{len(OLD)}")
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                self.wfile.write(host.content[start:][: host.cuts.pop(0) if host.cuts else None])

        def log_message(self, *arguments):
            pass

    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("nudg.data.benchmarks.transfer.time", mock.Mock())
    file = Path("work/a.zip")
    host.fetch = lambda: fetch(f"http://127.0.0.1:{server.server_port}/a.zip", file) or file.read_bytes()
    yield host
    server.shutdown()
    server.server_close()


def stop_part_way(host):
    host.cuts = [PIECE, 0, 0, 0]
    with pytest.raises(RunError, match="after 3 tries"):
        host.fetch()
    host.starts.clear()


@pytest.mark.parametrize("version", [("ETag", '"1"'), ("Last-Modified", DATE)])
def test_a_connection_may_break_any_number_of_times_while_it_makes_progress(host, version):
    host.version, host.cuts = version, [PIECE] * 5
    assert host.fetch() == OLD
    assert host.starts == [PIECE * count for count in range(6)]


def test_a_repeated_command_goes_on_where_the_last_stopped(host):
    stop_part_way(host)
    assert host.fetch() == OLD
    assert host.starts == [PIECE]


@pytest.mark.parametrize("fault", [None, "ignores If-Range"])
def test_two_versions_of_a_file_are_never_joined(host, fault):
    stop_part_way(host)
    host.content, host.version, host.fault = NEW, ("ETag", '"2"'), fault
    assert host.fetch() == NEW


@pytest.mark.parametrize("version", [("ETag", 'W/"1"'), ("X-Other", "1")])
def test_without_proof_of_the_version_it_starts_again(host, version):
    host.version, host.fault = version, "ignores If-Range"
    stop_part_way(host)
    host.content = NEW
    assert host.fetch() == NEW


@pytest.mark.parametrize("fault", ["ignores Range", "refuses Range", "wrong range"])
def test_a_server_that_cannot_resume_gives_the_whole_file_or_an_error(host, fault):
    host.fault, host.cuts = fault, [PIECE] * 50
    with pytest.raises(RunError, match="after 3 tries"):
        host.fetch()
    host.cuts.clear()
    assert host.fetch() == OLD
