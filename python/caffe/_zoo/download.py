"""Downloads that show their progress, resume, and are verified."""

import hashlib
import http.client
import os
import shutil
import sys
import time
import urllib.error
import urllib.request
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

from .._command_line import say
from .._errors import FileError

_HUB = "https://huggingface.co"
_TIMEOUT_SECONDS = 30
_CHUNK_BYTES = 1 << 18


def digest_of(path: Path, algorithm: str = "sha256") -> str:
    digest = hashlib.new(algorithm)
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()


@dataclass(frozen=True)
class Remote:
    """A published file."""

    url: str
    algorithm: str
    digest: str
    size: int | None = None

    def matches(self, path: Path) -> bool:
        if not path.is_file() or self.size not in (None, path.stat().st_size):
            return False
        return digest_of(path, self.algorithm) == self.digest

    def find_in(self, source: Path) -> Path:
        """`source` itself, or the copy at any depth in that folder, whatever its name."""
        if not source.exists():
            raise FileError(f"there is no {source}")
        for path in sorted(source.rglob("*")) if source.is_dir() else [source]:
            if self.matches(path):
                return path
        verb = "holds no" if source.is_dir() else "is not a"
        raise FileError(
            f"{source} {verb} copy of {self.url}, whose {self.algorithm} is {self.digest}"
        )


class _Bar:
    """On a terminal, a line that is drawn again and again. Elsewhere nothing."""

    def __init__(self, done: int, total: int | None) -> None:
        self._first, self._total = done, total
        self._start = time.monotonic()
        self._drawn = 0.0

    def show(self, done: int) -> None:
        now = time.monotonic()
        if not sys.stderr.isatty() or (now - self._drawn < 0.1 and done != self._total):
            return
        self._drawn = now
        rate = max(done - self._first, 1) / max(now - self._start, 1e-3)
        line = f"{done / 1e6:.1f} MB  {rate / 1e6:.1f} MB/s"
        if self._total:
            share = done / self._total
            left = (self._total - done) / rate
            line = f"[{'#' * round(30 * share):<30}] {share:4.0%}  {line}  {left:.0f} s left"
        sys.stderr.write(f"\r{line[: shutil.get_terminal_size().columns - 1]}\x1b[K")
        sys.stderr.flush()

    def close(self) -> None:
        if self._drawn:
            sys.stderr.write("\n")


def _size(part: Path) -> int:
    return part.stat().st_size if part.exists() else 0


def _append_rest(url: str, part: Path, size: int | None) -> None:
    """One request. A server that ignores the range makes `part` start again."""
    done = _size(part)
    headers = {"User-Agent": "doppio-caffe"} | ({"Range": f"bytes={done}-"} if done else {})
    try:
        response = urllib.request.urlopen(
            urllib.request.Request(url, headers=headers), timeout=_TIMEOUT_SECONDS
        )
    except urllib.error.HTTPError as error:
        error.close()
        if done and error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return
        raise
    if response.status != HTTPStatus.PARTIAL_CONTENT:
        done = 0
    promised = None if response.length is None else done + response.length
    bar = _Bar(done, promised or size)
    try:
        with response, part.open("ab" if done else "wb") as file:
            while chunk := response.read1(_CHUNK_BYTES):
                done += file.write(chunk)
                bar.show(done)
                if size is not None and done > size:
                    return
    finally:
        bar.close()
    if done < (promised or size or 0):
        raise ConnectionError(f"the connection ended after {done:,} bytes")


def _transfer(url: str, part: Path, size: int | None) -> None:
    """Asks again as long as each request gets further."""
    while True:
        before = _size(part)
        try:
            return _append_rest(url, part, size)
        except (OSError, http.client.HTTPException) as error:
            if _size(part) > before:
                continue
            cause = error.reason if type(error) is urllib.error.URLError else error
            kept = f"; {_size(part):,} bytes are kept for the next try" if _size(part) else ""
            raise FileError(f"cannot download {url}: {cause}{kept}") from None


def download(remote: Remote, target: Path) -> None:
    """`target` appears only once it is whole and right. For one process at a time."""
    url = remote.url
    if url.startswith(f"{_HUB}/") and (mirror := os.environ.get("HF_ENDPOINT")):
        url = mirror.rstrip("/") + url.removeprefix(_HUB)
    part = target.with_name(f"{target.name}.part")
    while True:
        kept = _size(part)
        say(f"Downloading {url}" + (f" from byte {kept:,}" if kept else ""))
        _transfer(url, part, remote.size)
        found = digest_of(part, remote.algorithm)
        if found == remote.digest:
            part.replace(target)
            return
        received = _size(part)
        part.unlink()
        if not kept:
            raise FileError(
                f"{url} is not the published file: the {remote.algorithm} of its {received:,} "
                f"bytes is {found}, not {remote.digest}"
            )
        say("The checksum is wrong, perhaps because of the bytes that were kept.")
