"""Where an unfinished job keeps what it has done, for the same job to go on from."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import xxhash

from transferkit import store
from transferkit.interruptions import Pace

PREFIX = ".unfinished-"


def digest(value: Any) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True, default=str).encode())


class Workspace:
    """A hidden folder that is made when first needed. It holds only whole files."""

    def __init__(self, home: Path, name: str | None, identity: Any) -> None:
        """`name` is that of what the job makes. Only a job of the same `identity` finds the work."""
        self._family = f"{PREFIX}{digest(name or identity)[:12]}-"
        self.folder, self.pace = home.absolute() / f"{self._family}{digest(identity)[:20]}", Pace()

    @classmethod
    def of_fit(cls, out: Path | None, identity: Any) -> "Workspace":
        if out is None:
            return cls(Path("runs"), None, identity)
        # A folder that is there already may be all that can be written to. One that is not appears only when whole.
        inside, beside = cls(out, "run", identity), cls(out.parent, out.name, identity)
        return inside if out.is_dir() and not beside.folder.exists() else beside

    def read(self, name: str) -> Any:
        with suppress(OSError):
            return json.loads((self.folder / f"{name}.json").read_bytes())

    def write(self, name: str, value: Any) -> None:
        store.write_text(self.folder / f"{name}.json", json.dumps(value))

    def keep(self, write: Callable[[], object]) -> None:
        """Save a finished stage. One that took a moment is as quickly done again."""
        if self.pace.is_due or self.folder.exists():
            write()

    @contextmanager
    def until_finished(self) -> Iterator[None]:
        """The work is kept through anything but success: even a file that cannot be read may be back in a minute."""
        try:
            yield
        except BaseException:
            with suppress(OSError):
                self.folder.rmdir()
            raise
        self.clear()

    def clear(self) -> None:
        """With the work of any other job that set out to make the same thing."""
        for folder in self.folder.parent.glob(f"{self._family}*"):
            shutil.rmtree(folder, ignore_errors=True)
