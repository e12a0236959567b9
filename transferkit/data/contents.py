"""The contents of a list of examples, decoded in threads and kept while they fit in memory."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from itertools import chain
from typing import Any, ClassVar

import numpy as np
import xxhash

from transferkit.data.examples import Example
from transferkit.data.memory import Draw
from transferkit.errors import TransferkitError, UnreadableError, counted, first_line, note, some
from transferkit.inputs import audio, properties, text
from transferkit.inputs.ground import Ground
from transferkit.inputs.kinds import AUDIO, NOUNS, TEXT
from transferkit.progress import track

MOST_KEPT_BYTES, RECORD_BYTES = 800_000_000, 1_500
"""Each example's id, label and digest take about the second, which counts against the first."""
THREADS = min(16, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)

QUICK_SECONDS, FEWEST_TO_TIME = 0.0003, 48
"""Work that takes less for each input is mostly Python's, which threads make slower."""

Step = Callable[..., Any]
"""A user's own function, applied to each input before the backbone."""


class Contents:
    kind: ClassVar[str]
    prepared = False
    """Whether these are a user's own tensors, to be used as they come."""

    def __init__(
        self,
        examples: Sequence[Example],
        *,
        deterministic: bool = False,
        step: Step | None = None,
        sample_rate: int | None = None,
        ground: Ground | None = None,
    ) -> None:
        self.examples, self.step, self.sample_rate, self.ground = list(examples), step, sample_rate, ground
        self.reversed: set[int] = set()
        """The rows that were inverted to have that ground."""
        drawn = any(isinstance(example.item, Draw) for example in examples)
        # A user's code may not be safe in threads, and its random draws would come in no fixed order.
        self.threaded = not drawn and step is None
        self.repeatable = deterministic or not drawn
        """Whether an example gives the same input every time, so that its features may be cached."""
        self.varies = False
        """After `check`, whether a Dataset was seen to draw at random."""
        self.keys: list[str] = []
        """After `check`, a digest of each input."""
        self.extents: list[float] = []
        """After `check`, each picture's longer side once reduced, clip's seconds or text's characters."""
        self._kept: dict[int, Any] = {}
        self._kept_bytes = 0

    @property
    def noun(self) -> str:
        return NOUNS[self.kind]

    @cached_property
    def heading(self) -> str:
        """What the examples' ids are, for a table."""
        return "text" if isinstance(self.examples[0].item, text.Text) else "path"

    def is_light(self, size: int) -> bool:
        """Whether hundreds of inputs can be loaded ahead."""
        return False

    def check(self) -> dict[int, str]:
        """Decode whatever has not been yet. Return the cause for each row that cannot be read."""
        done, count, failures = len(self.keys), len(self.examples), {}
        self.keys += [""] * (count - done)
        self.extents += [0] * (count - done)
        with track(f"Reading {self.noun}s", count - done) as advance:
            for start in range(done, count, 256):
                rows = range(start, min(start + 256, count))
                for row, decoded in zip(rows, self._each(self._decode, rows), strict=True):
                    if isinstance(decoded, UnreadableError):
                        failures[row] = str(decoded)
                        continue
                    self.keys[row], self.extents[row], size = self._describe(row, decoded)
                    if self.repeatable and self._kept_bytes + count * RECORD_BYTES < MOST_KEPT_BYTES:
                        self._kept[row] = decoded
                        self._kept_bytes += size
                advance(len(rows))
        if self.step or not self.repeatable:
            rows = range(0, count, max(1, count // (4 if self.repeatable else 32)))
            again = zip(rows, self._each(self._decode, rows), strict=True)
            self.varies = any(
                not isinstance(new, UnreadableError) and self._describe(row, new)[0] != self.keys[row]
                for row, new in again
            )
        if self.varies and self.repeatable:
            raise TransferkitError("preprocess gives another result each time. Put random changes in a torch Dataset.")
        return failures

    def properties(self, rows: Sequence[int]) -> dict[str, np.ndarray]:
        """A column for each simple measure, with NaN in the other rows."""
        columns: dict[str, np.ndarray] = defaultdict(lambda: np.full(len(self.examples), np.nan, np.float32))
        rows = () if self.prepared else rows
        found = self._each(lambda row: properties.measure(self.kind, self.decoded(row)), rows)
        for row, own in zip(rows, found, strict=True):
            for name, value in () if isinstance(own, UnreadableError) else own.items():
                columns[name][row] = value
        return dict(columns)

    def report_reversed(self) -> None:
        if self.reversed:
            names = some((self.examples[row] for row in sorted(self.reversed)), 3)
            note(f"Inverted {counted(len(self.reversed), 'picture')} to be {self.ground}, as in training: {names}.")

    def kinship(self, row: int) -> str:
        """The same for inputs that a model may be unable to tell apart, which count as copies."""
        return self.keys[row]

    def content(self, row: int, size: int) -> str:
        """A name for all that a backbone of this size takes in of the input."""
        return self.keys[row]

    def try_load(self, rows: Sequence[int], size: int) -> list[Any]:
        """Each input, or its `UnreadableError`."""
        if all(row in self._kept for row in rows):
            return [self._kept[row] for row in rows]
        return self._each(self.decoded, rows)

    def decoded(self, row: int) -> Any:
        return self._kept[row] if row in self._kept else self._decode(row)

    def load(self, rows: Sequence[int], size: int) -> Any:
        loaded = self.try_load(rows, size)
        for row, each in zip(rows, loaded, strict=True):
            if isinstance(each, UnreadableError):
                raise TransferkitError(f"{self.examples[row]} could be read at the start, and now cannot: {each}.")
        return self.stack(loaded)

    def stack(self, loaded: Sequence[Any]) -> Any:
        """One batch."""
        return list(loaded)

    def ahead[Result](self, make: Callable[[Any], Result], parts: Iterable[Any]) -> Iterator[Result]:
        """`map`, with the next result being made while this one is in use."""
        if not self.threaded:
            yield from map(make, parts)
            return
        with ThreadPoolExecutor(1) as pool:
            waiting = None
            for part in parts:
                ready, waiting = waiting, pool.submit(make, part)
                if ready:
                    yield ready.result()
            if waiting:
                yield waiting.result()

    def _decode(self, row: int) -> Any:
        raise NotImplementedError

    def _describe(self, row: int, decoded: Any) -> tuple[str, float, int]:
        """Its digest, its extent and its bytes."""
        raise NotImplementedError

    def _item(self, row: int) -> Any:
        item = self.examples[row].item
        if item is None:
            raise UnreadableError("the row has no path")
        return item() if isinstance(item, Draw) else item

    def _stepped(self, row: int, decode: Callable[[Any], Any], *arguments: Any) -> Any:
        assert self.step is not None
        try:
            result = self.step(*arguments)
        except Exception as error:  # The user's own code, whose traceback they will want.
            cause = f"{type(error).__name__}: {first_line(error)}"
            raise TransferkitError(f"preprocess failed on {self.examples[row]} with {cause}.") from error
        if result is None:
            raise TransferkitError(f"preprocess gave None for {self.examples[row]}. Return the {self.noun}.")
        try:
            return decode(result)
        except UnreadableError as error:
            raise UnreadableError(f"after preprocess, {error}") from None

    def _each(self, work: Callable[[int], Any], rows: Sequence[int]) -> list[Any]:
        def attempt(row: int) -> Any:
            try:
                return work(row)
            except UnreadableError as error:
                return error.with_traceback(None)

        if not self.threaded or len(rows) == 1:
            return [attempt(row) for row in rows]
        done, started = list[Any](), time.perf_counter()
        for row in rows if len(rows) >= FEWEST_TO_TIME else ():
            if time.perf_counter() - started > QUICK_SECONDS * (len(done) + 10):
                break
            done.append(attempt(row))
        length = max(1, len(rows) // (4 * THREADS))
        parts = [rows[start : start + length] for start in range(len(done), len(rows), length)]
        with ThreadPoolExecutor(THREADS) as pool:
            return [*done, *chain.from_iterable(pool.map(lambda part: [attempt(row) for row in part], parts))]


class Sounds(Contents):
    kind = AUDIO

    def __init__(self, examples: Sequence[Example], **options: Any) -> None:
        super().__init__(examples, **options)
        self.rates = [0] * len(examples)
        """After `check`, each clip's own."""

    def _decode(self, row: int) -> audio.Clip:
        clip = audio.decode(self._item(row), self.sample_rate)
        return self._stepped(row, partial(audio.decode, rate=clip.rate), clip.whole(), clip.rate) if self.step else clip

    def _describe(self, row: int, decoded: audio.Clip) -> tuple[str, float, int]:
        self.rates[row] = decoded.rate
        return decoded.digest, decoded.seconds, decoded.nbytes


class Texts(Contents):
    kind = TEXT

    def __init__(self, examples: Sequence[Example], **options: Any) -> None:
        super().__init__(examples, **options)
        self.threaded = False  # There is no work here that frees the interpreter's lock.
        self._folded = [""] * len(examples)

    def kinship(self, row: int) -> str:
        return self._folded[row]

    def _decode(self, row: int) -> str:
        item = self._item(row)

        decoded = text.decode(_as_text(item) if isinstance(self.examples[row].item, Draw) else item)
        return self._stepped(row, _from_step, decoded) if self.step else decoded

    def _describe(self, row: int, decoded: str) -> tuple[str, float, int]:
        self._folded[row] = text.kinship(decoded)
        return xxhash.xxh3_128_hexdigest(decoded.encode()), len(decoded), len(decoded)


def _from_step(result: Any) -> str:
    """A step that strips links or signatures may leave nothing, which is then what the text says."""
    return "" if isinstance(result, str) and not result.strip() else text.decode(_as_text(result))


def _as_text(value: Any) -> Any:
    return text.Text(value) if isinstance(value, str) else value


def report_unreadable(contents: Contents, failures: Mapping[int, str], skip: bool) -> None:
    causes = [f"{contents.examples[row]}: {cause}" for row, cause in failures.items()]
    if len(failures) == len(contents.examples):
        raise TransferkitError(f"None of the {len(failures):,} {contents.noun}s can be read. {some(causes, 3)}.")
    listing = "".join(f"\n  {cause}" for cause in causes)
    count = counted(len(causes), "text" if contents.kind == TEXT else "file")
    if not skip:
        raise TransferkitError(
            f"{count} cannot be read:{listing}\n"
            "Replace or remove them, or leave them out with --skip-unreadable (skip_unreadable=True in Python)."
        )
    note(f"Left out {count} that cannot be read:{listing}")
