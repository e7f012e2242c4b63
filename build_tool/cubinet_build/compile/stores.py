"""Where a cache keeps its files: a folder, or an fsspec URL. No failure here fails a build."""

import os
import re
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any, Protocol

from ..errors import UsageError, describe
from ..files import write_atomically

# One call may take this long, retries included. It trades the delay that a dead server adds to a
# build against giving up on a slow one.
_PATIENCE_SECONDS = 15
_FAILURES_IN_A_ROW = 8  # from a server that has answered: one bad object is not an outage
_SECRET = re.compile(r"(?<=://)[^/@\s]+@|\?[^\s'\"]+")

Warn = Callable[[str], None]


class Store(Protocol):
    writable: bool
    remote: bool

    def read(self, name: str) -> bytes | None: ...

    def write(self, name: str, content: bytes) -> None: ...

    def mark_used(self, name: str) -> None: ...


def default_cache_folder() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("cubinet")


def local_folder(location: str) -> Path | None:
    """The folder that a cache's location names, or None if it is somewhere else."""
    path = location.removeprefix("file://")
    return None if "://" in path else Path(os.path.expanduser(path))


def without_secrets(text: str) -> str:
    """Leaves out the passwords and query strings of URLs, since builds' logs get published."""
    return _SECRET.sub("", text)


def open_stores(
    own: Sequence[str], read_only: Sequence[str], warn: Warn, *, writing: bool
) -> list[Store]:
    """In the order of search. `own` defaults to this user's folder."""
    for folder in filter(None, map(local_folder, read_only)):
        if not os.path.isdir(folder):  # which for one that may be written is only its first use
            warn(f"warning: cannot reach the cache in {folder}: there is no such folder")
    return [
        *(
            open_store(at, writable=writing, warn=warn)
            for at in own or [str(default_cache_folder())]
        ),
        *(open_store(at, writable=False, warn=warn) for at in read_only),
    ]


def open_store(location: str, *, writable: bool, warn: Warn) -> Store:
    folder = local_folder(location)
    return _Folder(folder, writable, warn) if folder else _Url(location, writable, warn)


class _Folder:
    remote = False

    def __init__(self, folder: Path, writable: bool, warn: Warn) -> None:
        self.writable = writable
        self._folder, self._warn = folder, warn

    def read(self, name: str) -> bytes | None:
        try:
            return (self._folder / name).read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            self._warn(f"warning: cannot read the cache in {self._folder}: {error.strerror}")
            return None

    def write(self, name: str, content: bytes) -> None:
        try:
            write_atomically(self._folder / name, content)
        except OSError as error:
            self._warn(f"warning: cannot write to the cache in {self._folder}: {error.strerror}")

    def mark_used(self, name: str) -> None:
        with suppress(OSError):  # another user's file, or one that was just trimmed
            os.utime(self._folder / name)


class _Url:
    """Only whole files are read and written, and nothing is listed, so plain HTTP will do.

    Each file system has errors of its own, which have no common base below Exception.
    """

    remote = True

    def __init__(self, url: str, writable: bool, warn: Warn) -> None:
        import fsspec

        self.writable = writable
        self._shown, self._warn = without_secrets(url), warn
        self._readable = True
        self._failures_to_bear = 0
        self._lock = threading.Lock()
        self._failed: set[str] = set()
        protocol = url.partition("://")[0].rpartition("::")[2]
        try:
            fsspec.get_filesystem_class(protocol)
        except (ImportError, ValueError) as error:
            raise UsageError(f"the cache at {self._shown}: {error}") from None
        # A signed URL's query goes after each file's name.
        self._query = ""
        if protocol in ("http", "https"):
            url, mark, query = url.partition("#")[0].partition("?")
            self._query = mark + query
        try:
            self._files, root = fsspec.url_to_fs(url)
        except Exception as error:
            self._give_up(error)
            return
        self._root = root.rstrip("/")
        self._limit: dict[str, Any] = {}
        if self._files.async_impl:
            self._limit["timeout"] = _PATIENCE_SECONDS

    def read(self, name: str) -> bytes | None:
        if not self._readable:
            return None
        content = None
        try:
            content = bytes(self._files.cat_file(self._path(name), **self._limit))
        except FileNotFoundError:
            pass
        except Exception as error:
            if not _is_forbidden(error):
                self._count_failure(error)
                return None
            self._report("read all of", error)
        self._failures_to_bear = _FAILURES_IN_A_ROW
        return content

    def write(self, name: str, content: bytes) -> None:
        if not self.writable:
            return
        path = self._path(name)
        try:
            # The asynchronous ones are object stores, where this would create a misspelt bucket.
            if not self._files.async_impl:
                self._files.makedirs(path.rpartition("/")[0], exist_ok=True)
            self._files.pipe_file(path, content, **self._limit)
        except Exception as error:
            self.writable = False
            self._report("write to", error)

    def mark_used(self, name: str) -> None:
        """A server trims by its own rules."""

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}{self._query}"

    def _count_failure(self, error: Exception) -> None:
        if self._failures_to_bear <= 0 or isinstance(error, TimeoutError):
            self._give_up(error)
        else:
            self._failures_to_bear -= 1
            self._report("read all of", error)

    def _give_up(self, error: Exception) -> None:
        self._readable = self.writable = False
        self._report("reach", error)

    def _report(self, action: str, error: Exception) -> None:
        with self._lock:
            if action not in self._failed:
                self._failed.add(action)
                reason = without_secrets(describe(error))
                if isinstance(error, TimeoutError):
                    reason = "it does not answer"
                elif action == "read all of" and _is_forbidden(error):
                    reason += "; either access is denied, or the server says so of absent files"
                self._warn(f"warning: cannot {action} the cache at {self._shown}: {reason}")


def _is_forbidden(error: Exception) -> bool:
    """Also how a bucket says "absent" to those who may not list it. HTTP's error is aiohttp's."""
    status = getattr(error, "status", None)
    return isinstance(error, PermissionError) or status == HTTPStatus.FORBIDDEN
