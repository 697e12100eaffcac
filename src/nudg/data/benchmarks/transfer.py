"""Fetch one file over HTTP, going on from where an earlier try stopped."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import pooch
import requests

from nudg.base.errors import RunError, UsageError, first_line
from nudg.base.progress import task
from nudg.base.seeds import seed_hash
from nudg.data.sources.archives import refuse_web_page

_RETRIES, _TIMEOUT_SECONDS = 2, 60
_CHUNK_BYTES = 2**16


def fetch(url: str, work: Path, checksums: Mapping[str, str]) -> Path:
    """The whole file, somewhere in `work`. `checksums` holds those that are known, by file name."""
    name = Path(urlsplit(url).path).name or "archive"
    folder = work.absolute() / f"{seed_hash(url):08x}"
    partial = _Partial(folder)

    def downloader(url: str, output_file: str, fetcher: Any) -> None:
        partial.complete(url)
        partial.file.replace(output_file)
        try:
            refuse_web_page(Path(output_file), url)
        except UsageError as error:  # Pooch would take that for a wrong checksum, and try again.
            raise RunError(str(error)) from None

    registry = {name: checksums.get(name)}
    fetcher = pooch.create(folder, "", registry=registry, urls={name: url}, retry_if_failed=_RETRIES)
    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(fetcher.fetch(name, downloader=downloader))
    except requests.RequestException as error:
        cause: BaseException = error
        while cause.__context__:  # The socket's own error is the one that says what happened.
            cause = cause.__context__
        raise RunError(f"Cannot fetch {url} after {_RETRIES + 1} tries: {first_line(cause)}.") from error
    except ValueError as error:
        if name not in checksums:
            raise RunError(f"Cannot fetch {url}: {first_line(error)}.") from error
        raise RunError(
            f"{url} does not have the published checksum, {checksums[name]}, so it was not kept."
        ) from error


def has_checksum(file: Path, checksum: str) -> bool:
    algorithm, _, expected = checksum.partition(":")
    return pooch.file_hash(str(file), algorithm) == expected


class _Partial:
    """The start of a file, and the server's name for the version that it is the start of."""

    def __init__(self, folder: Path) -> None:
        self.file, self._version = folder / ".partial", folder / ".version"

    def complete(self, url: str) -> None:
        """A connection that breaks after it brought more of the file does not count as a failed try."""
        furthest = 0
        while True:
            furthest = max(furthest, start := self._kept_bytes())
            try:
                if self._request(url, start):
                    return
                self.file.unlink()
            except requests.RequestException:
                if self._kept_bytes() <= furthest:
                    raise

    def _kept_bytes(self) -> int:
        is_resumable = self.file.exists() and self._version.exists() and self._version.read_bytes()
        return self.file.stat().st_size if is_resumable else 0

    def _request(self, url: str, start: int) -> bool:
        """Whether the file is whole now. If not, the server's answer does not continue what is kept."""
        headers = {"Accept-Encoding": "identity"}
        if start:
            headers |= {"Range": f"bytes={start}-", "If-Range": self._version.read_text("latin-1")}
        with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
            if start and response.status_code in (206, 416):
                if not _is_the_rest(response, start) or _version_of(response) not in (
                    "",
                    headers["If-Range"],
                ):
                    return False
            else:
                response.raise_for_status()
                if response.status_code != 200:
                    raise requests.HTTPError(f"the server answered {response.status_code}, not with the file")
                start = 0
                self.file.write_bytes(b"")
                self._version.write_text(_version_of(response), "latin-1")
            self._receive(response, start)
        return True

    def _receive(self, response: requests.Response, size: int) -> None:
        length = response.headers.get("Content-Length", "")
        total = size + int(length) if length.isdecimal() else 0
        with self.file.open("ab") as file, task("Downloading, MB", total >> 20, size >> 20) as advance:
            for chunk in response.iter_content(_CHUNK_BYTES):
                file.write(chunk)
                advance((file.tell() >> 20) - (size >> 20))
                size = file.tell()
        if size < total and "Content-Encoding" not in response.headers:
            raise requests.ConnectionError(f"the connection closed after {size:,} of {total:,} bytes")


def _is_the_rest(response: requests.Response, start: int) -> bool:
    span = re.fullmatch(r"bytes (\d+)-(\d+)/(\d+)", response.headers.get("Content-Range", ""))
    if response.status_code != 206 or span is None:
        return False
    return int(span[1]) == start and int(span[2]) + 1 == int(span[3])


def _version_of(response: requests.Response) -> str:
    """What proves that two answers are parts of one file, or "" if nothing does (RFC 9110, 13.1.5)."""
    tag = response.headers.get("ETag", "")
    if tag.startswith("W/") or response.headers.get("Content-Encoding", "identity") != "identity":
        return ""
    return tag or response.headers.get("Last-Modified", "")
