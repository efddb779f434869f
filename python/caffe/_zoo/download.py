"""Verified downloads: from Hugging Face by its own client, and from elsewhere by pooch."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from .._command_line import say
from .._errors import FileError
from .._optional import need

_HUB_FILE = re.compile(r"https://huggingface\.co/((?:[^/]+/)?[^/]+)/resolve/([^/]+)/([^?]+)(\?.*)?")


def digest_of(path: Path, algorithm: str = "sha256") -> str:
    return str(need("pooch", "pooch", "The zoo").file_hash(path, algorithm))


@contextmanager
def _naming_failures(url: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The errors of the HTTP clients have no other base.
        raise FileError(f"cannot download {url}: {' '.join(str(error).split())}") from None


def from_hub(repository: str, name: str, revision: str = "main") -> Path:
    """A file of Hugging Face, in its client's cache."""
    # The client would otherwise make a request of its own, and report on the user's tools.
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    hub = need("huggingface_hub", "huggingface_hub", "Downloading")
    with _naming_failures(f"https://huggingface.co/{repository}/resolve/{revision}/{name}"):
        return Path(hub.hf_hub_download(repository, name, revision=revision))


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

    @contextmanager
    def local_copy(self, source: Path | None, folder: Path) -> Iterator[Path]:
        """The copy in `source`, or else a download, which may take room in `folder` meanwhile."""
        if source is not None:
            yield self._find_in(source)
            return
        with tempfile.TemporaryDirectory(prefix=".download-", dir=folder) as scratch:
            yield self._download(scratch)

    def _find_in(self, source: Path) -> Path:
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

    def _download(self, scratch: str) -> Path:
        say(f"Fetching {self.url}")
        on_hub = _HUB_FILE.fullmatch(self.url)
        if on_hub:
            repository, revision, name = map(unquote, on_hub.group(1, 2, 3))
            path = from_hub(repository, name, revision)
        else:
            pooch = need("pooch", "pooch", "Downloading")
            with _naming_failures(self.url):
                files = pooch.create(
                    scratch, "", registry={"file": None}, urls={"file": self.url}, retry_if_failed=2
                )
                path = Path(files.fetch("file", progressbar=sys.stderr.isatty()))
        if not self.matches(path):
            advice = f"; to fetch it again, delete {path.resolve()}" if on_hub else ""
            raise FileError(
                f"{self.url} is not the published file: the {self.algorithm} of its "
                f"{path.stat().st_size:,} bytes is {digest_of(path, self.algorithm)}, not "
                f"{self.digest}{advice}"
            )
        return path
