"""Fetch one file over HTTP, going on from where an earlier try stopped."""

import time
from pathlib import Path

import requests

from nudg.base.errors import RunError, first_line
from nudg.base.progress import task

_TRIES, _TIMEOUT_SECONDS = 3, 60
_CHUNK_BYTES = 2**16


def fetch(url: str, file: Path) -> None:
    """The file appears once it is whole. A connection that brought more of it is not a failed try."""
    partial, version = file.with_name(".partial"), file.with_name(".version")
    file.parent.mkdir(parents=True, exist_ok=True)
    partial.touch()
    version.touch()
    failures, furthest = 0, partial.stat().st_size
    while not file.exists():
        try:
            _complete(url, partial, version)
            partial.replace(file)
        except requests.RequestException as error:
            failures += partial.stat().st_size <= furthest
            furthest = max(furthest, partial.stat().st_size)
            if failures == _TRIES:
                cause: BaseException = error
                while cause.__context__:  # The socket's own error is the one that says what happened.
                    cause = cause.__context__
                raise RunError(f"Cannot fetch {url} after {_TRIES} tries: {first_line(cause)}.") from error
            time.sleep(failures)


def _complete(url: str, partial: Path, version: Path) -> None:
    """`version` holds the server's name for the file that `partial` is the start of."""
    known, headers = version.read_text("latin-1"), {"Accept-Encoding": "identity"}
    if size := partial.stat().st_size if known else 0:
        headers |= {"Range": f"bytes={size}-", "If-Range": known}
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        length = response.headers.get("Content-Length", "")
        total = int(length) if length.isdecimal() else 0
        rest = f"bytes {size}-{size + total - 1}/{size + total}"
        is_the_rest = response.headers.get("Content-Range") == rest and _version_of(response) in ("", known)
        if (status := response.status_code) == 200:
            size = partial.write_bytes(b"")
            version.write_text(_version_of(response), "latin-1")
        elif status != 206 or not is_the_rest:
            if status in (206, 416):  # It cannot go on from there, so the next try starts again.
                version.write_text("")
            raise requests.HTTPError(f"the server answered {status} {response.reason}")
        with partial.open("ab") as file, task("Downloading, MB", (size + total) >> 20, size >> 20) as advance:
            for chunk in response.iter_content(_CHUNK_BYTES):
                file.write(chunk)
                advance((file.tell() >> 20) - (size >> 20))
                size = file.tell()


def _version_of(response: requests.Response) -> str:
    """What proves that two answers are parts of one file, or "" if nothing does (RFC 9110, 13.1.5)."""
    tag = response.headers.get("ETag", "")
    if tag.startswith("W/") or response.headers.get("Content-Encoding", "identity") != "identity":
        return ""
    return tag or response.headers.get("Last-Modified", "")
