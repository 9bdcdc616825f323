"""The folder of files, which other models and processes may share. Everything here blocks."""

import logging
import os
import re
import stat
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from modelyard_adapters.local.disk import format
from modelyard_adapters.local.disk.format import NAME, Address, Contents

TEMPORARY = re.compile(r"\.tmp\w{6}")
"""How safetensors names a file that it is writing."""
ABANDONED_SECONDS = 600
COUNTS_PER_FILL = 32
"""The folder is measured again each time that this process has written 1/32 of its size."""
HEADER_BYTES = 4096
ARRAY_HEADER_BYTES = 128


class Folder:
    """Reads and writes the cache's files, and keeps their total within `size`.

    A file's modification time is when its tokens were last used, by any process.
    """

    def __init__(self, path: Path, size: int) -> None:
        self.path = path / "prefixes"
        """It is the cache's own, so it can be made private whatever else `path` holds."""
        self.size = size
        self.taken: int | None = None
        """The bytes that it held when last measured, with this process's writes since then."""
        self.errors = 0
        self._allowance = 0
        """How many more bytes may be written before the folder is measured again."""
        self._last_warning = ""

    def names(self) -> set[str]:
        self._make_private()
        return set(os.listdir(self.path))  # noqa: PTH208  (it runs for each request)

    def read(self, address: Address) -> Contents | None:
        """A file's contents, or None. A damaged file is deleted, so that it is written again."""
        path = self.path / address.name
        try:
            if not stat.S_ISREG(path.lstat().st_mode):
                raise ValueError("it is not a plain file")
            return format.read(path)
        except FileNotFoundError:
            return None
        except Exception as error:
            self.warn(f"{path.name} was not read", error)
            with suppress(OSError):
                path.unlink()
            return None

    def write(self, address: Address, contents: Contents, used: int) -> int:
        """Return the file's size, or 0 if the folder is full of files that were used later."""
        self._make_private()
        arrays = [array for part in contents.values() for array in part.arrays.values()]
        size = HEADER_BYTES + sum(array.nbytes + ARRAY_HEADER_BYTES for array in arrays)
        if size > self._allowance:
            self._make_room(size, (used, -address.end))
        if size > self._allowance:
            return 0
        self._allowance -= size
        path = self.path / address.name
        format.write(path, contents)
        self.taken = (self.taken or 0) + size
        path.chmod(0o600)
        os.utime(path, ns=(used, used))
        return size

    def touch(self, times: Mapping[Address, int]) -> set[Address]:
        """Record when these were last used. Return those that have no file."""
        missing = set()
        for address, used in times.items():
            try:
                os.utime(self.path / address.name, ns=(used, used), follow_symlinks=False)
            except OSError:
                missing.add(address)
        return missing

    def warn(self, what: str, error: Exception) -> None:
        """Count a fault, and log it unless it is the same as the last."""
        self.errors += 1
        reason = str(error) or type(error).__name__
        if reason != self._last_warning:
            self._last_warning = reason
            logging.getLogger(__name__).warning("disk cache %s: %s: %s", self.path, what, reason)

    def _make_private(self) -> None:
        """Make the folder, for this user alone. Someone may have deleted it to empty the cache."""
        for folder in (self.path.parent, self.path):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        status = self.path.lstat()
        if status.st_uid != os.geteuid():
            raise PermissionError("it belongs to another user")
        if status.st_mode & 0o077:
            self.path.chmod(0o700)

    def _make_room(self, size: int, rank: tuple[int, int]) -> None:
        """Delete files that rank lower: the least recently used, and a prompt's end first."""
        wanted = max(size, self.size // COUNTS_PER_FILL)
        files = sorted(self._measure())
        free = self.size - sum(taken for _, taken, _ in files)
        older = [(taken, name) for other, taken, name in files if other < rank]
        if free + sum(taken for taken, _ in older) >= size:
            for taken, name in older:
                if free >= wanted:
                    break
                (self.path / name).unlink(missing_ok=True)
                free += taken
        self._allowance, self.taken = min(free, wanted), self.size - free

    def _measure(self) -> list[tuple[tuple[int, int], int, str]]:
        """The rank, size and name of each of our files. What a killed process left is deleted."""
        files = []
        for name in self.names():
            with suppress(FileNotFoundError):
                status = (self.path / name).lstat()
                if not stat.S_ISREG(status.st_mode):
                    continue
                if ours := NAME.fullmatch(name):
                    rank = (status.st_mtime_ns, -int(ours["end"]))
                    files.append((rank, max(status.st_size, HEADER_BYTES), name))
                elif (
                    TEMPORARY.fullmatch(name) and time.time() - status.st_mtime > ABANDONED_SECONDS
                ):
                    (self.path / name).unlink()
        return files
