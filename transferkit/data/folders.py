"""Folders of files: one per class, at the top or under train, dev and test."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from transferkit import store, tables
from transferkit.data.examples import Example
from transferkit.data.labels import ClassFolder
from transferkit.errors import TransferkitError, counted, note, some
from transferkit.inputs.kinds import AUDIO, CONTENTS, IMAGE, NOUNS, TEXT, kind_of
from transferkit.split_names import SPLIT_NAMES, TRAIN
from transferkit.targets import printable

_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__", "icon\r", "$recycle.bin"}

Listing = list[tuple[tuple[str, ...], str]]
"""For each file, the folders that lead to it and its path."""


def read_unlabelled(folder: Path, wanted: str | None) -> list[Example]:
    return [Example(printable(path), path) for _, path in _files(folder, wanted)[0]]


def read_labelled(folder: Path, wanted: str | None) -> list[Example]:
    listing, noun = _files(folder, wanted)
    # Unpacking an archive often leaves the splits inside one more folder.
    wrapped = len({parents[:1] for parents, _ in listing}) == 1 and all(
        len(parents) > 2 and parents[1].lower() in SPLIT_NAMES for parents, _ in listing
    )
    if wrapped:
        folder, listing = folder / listing[0][0][0], [(parents[1:], path) for parents, path in listing]
    split_of = _split_folders(folder, listing)
    level = int(bool(split_of))
    examples, unlabelled = [], []
    for parents, path in listing:
        split = split_of.get(parents[0]) if parents else None
        if len(parents) > level and (split or not level):
            examples.append(Example(printable(path), path, (ClassFolder(parents[level]),), split))
        else:
            unlabelled.append(printable(path))
    if not examples:
        raise TransferkitError(
            f"The {noun}s in {folder} have no labels. Put them in one folder per class, or give a table with "
            f"path and label columns.{table_hint(folder)}"
        )
    if unlabelled:
        note(f"Left out {counted(len(unlabelled), noun)} in no class's folder: {some(unlabelled, 3)}.")
    used = {parents[: level + 1] for parents, _ in listing}
    homes = {parents[:level] for parents in used if len(parents) > level}
    empty = [
        entry.path
        for home in sorted(homes)
        for entry in _entries(folder.joinpath(*home))
        if entry.is_dir() and (*home, entry.name) not in used and not _holds_runs(entry.path)
    ]
    if empty:
        note(f"Left out {counted(len(empty), 'folder')} with no {noun}s: {printable(some(empty, 3))}.")
    return examples


def table_hint(folder: Path) -> str:
    found = [entry.path for entry in _entries(folder) if entry.name.lower().endswith(tables.SUFFIXES)]
    found = [path for path in found if not path.lower().endswith(".txt")]
    return f" To use a table, give its path: {some(found, 3)}." if found else ""


def _split_folders(folder: Path, listing: Listing) -> dict[str, str]:
    """The split of each top folder, if they are splits: train is one if it holds folders, and else a vehicle."""
    tops = {parents[0] for parents, _ in listing if parents}
    nested = {parents[0] for parents, _ in listing if len(parents) > 1}
    exact = {top: SPLIT_NAMES[top.lower()] for top in tops if top.lower() in SPLIT_NAMES}
    # Names such as seg_train and test_set count when every folder has one.
    loose = {
        top: SPLIT_NAMES[word] for top in nested for word in re.findall("[a-z]+", top.lower()) if word in SPLIT_NAMES
    }
    if len(tops) > max(len(exact), 1) and len(set(loose.values())) == len(tops):
        return loose
    others = sorted(tops - exact.keys())
    if not nested & exact.keys():
        return exact if not others and TRAIN in exact.values() else {}
    if others and len(exact) == 1:
        (name,) = exact
        raise TransferkitError(
            f"{folder / name} could be a split or a class, since it stands beside {some(others, 3)}. "
            f"If it is a split, give {folder / name} as the data. If it is a class, rename it."
        )
    return exact


def _files(folder: Path, wanted: str | None) -> tuple[Listing, str]:
    """Those of the wanted type, or else of the commonest; and what they are called."""
    found = [(parents, path, kind_of(path)) for parents, path in _walk(str(folder), (), frozenset())]
    nested = any(parents and kind for parents, _, kind in found)
    # A licence or a read-me at the top is no surprise.
    found = [each for each in found if each[0] or each[2] in (IMAGE, AUDIO) or (each[2] and not nested)]
    counts = Counter(kind for *_, kind in found)
    # Pictures and clips often have a text beside each, with its caption or its boxes.
    commonest = max((IMAGE, AUDIO, TEXT), key=lambda kind: counts[kind] / (4 if kind == TEXT else 1))
    kind = wanted if wanted and counts[wanted] else commonest
    listing = [(parents, path) for parents, path, own in found if own == kind]
    others = [path for _, path, own in found if own != kind]
    if not listing:
        holds = f" It holds {some(others, 3)}." if others else ""
        missing = f"{NOUNS[wanted]}s" if wanted else "pictures, clips or texts"
        raise TransferkitError(f"There are no {missing} in {folder}.{holds}{table_hint(folder)}")
    if wanted not in (None, kind):
        raise TransferkitError(f"{folder} holds {CONTENTS[kind]}, not {CONTENTS[wanted]}.{table_hint(folder)}")
    if others:
        note(f"Left out {counted(len(others), 'file')} not named as a {NOUNS[kind]}: {printable(some(others, 3))}.")
    return listing, NOUNS[kind]


def _entries(folder: str | Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        visible = [entry for entry in entries if entry.name[0] != "." and entry.name.lower() not in _CLUTTER]
    return sorted(visible, key=lambda entry: entry.name)


def _holds_runs(path: str) -> bool:
    """Runs saved inside the data folder are not data."""
    return store.is_run(Path(path)) or (os.path.basename(path) == "runs" and any(Path(path).glob(f"*/{store.RECORD}")))


def _walk(folder: str, parents: tuple[str, ...], above: frozenset[str]) -> Iterator[tuple[tuple[str, ...], str]]:
    real = os.path.realpath(folder)
    if real in above or (parents and _holds_runs(folder)):  # A link to a folder above would go round for ever.
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from _walk(entry.path, (*parents, entry.name), above | {real})
        else:
            yield parents, entry.path
