"""Files that name the samples: a list of paths (dataset.txt), or an Ultralytics data.yaml and its train split.

A listing that the user names on their own machine may point anywhere. One that is found in a folder or a zip, or that
was uploaded, is only matched against the names of the files that came with it, so none of its paths reaches the disk.

Listings are often written on one machine and used on another. So a path that leads nowhere is tried again without its
leading folders: "/content/pets/images/1.jpg" finds "images/1.jpg" beside the list.
"""

from __future__ import annotations

import io
import posixpath
import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from compiler.calibration.files import ARRAYS, PHOTOS, SOUNDS, File, Finder, blamed_on
from compiler.calibration.trees import MAX_PATH_LENGTH, Disk, Entry, Pool, contents, places
from compiler.errors import CompileError

Row = tuple[File, ...]
"""One file of samples, or a line of a list that has a file for each input."""

FOUND_NAMES = ("data.yaml", "dataset.yaml", "dataset.txt")
"""Inside a folder or zip, only these are followed. Other text files there are labels and notes."""
MAX_LIST_BYTES, MAX_YAML_BYTES = 32 << 20, 256 << 10
MAX_SPLIT_PARTS = 100
YAML = (".yaml", ".yml")


@dataclass(frozen=True)
class Upload:
    """Files from someone who may not read this machine's disk. A listing among them reaches only the others."""

    paths: Sequence[Path]
    names: Sequence[str] = ()
    """Each one's path on the sender's side, where its folders matter."""


def is_listing(path: Path) -> bool:
    return path.suffix.lower() in (".txt", *YAML) and path.is_file()


def names_a_data_set(calibration: Any) -> bool:
    """Whether one of the sources is itself an Ultralytics data.yaml."""
    if isinstance(calibration, list | tuple | Upload):
        return any(map(names_a_data_set, calibration.paths if isinstance(calibration, Upload) else calibration))
    return isinstance(calibration, str | PathLike) and Path(calibration).suffix.lower() in YAML


def find_rows(source: Path | Upload, finder: Finder, warnings: list[str]) -> list[Row]:
    """What `source` holds or names, in order. Files of no known kind are among them."""
    if isinstance(source, Upload):
        if not any(map(is_listing, source.paths)):
            return [row for path in source.paths for row in find_rows(path, finder, warnings)]
        # Uploaded files have lost their folders, and zips count as unpacked among them.
        named = [(f.label.removeprefix(f"{path.name}/"), f) for path in source.paths for f in finder.find(path)]
        loose = [path.name for path in source.paths if is_listing(path)]
        return _within(named, loose, finder, warnings)
    files = list(finder.find(source))
    if not is_listing(source):
        return _within([(file.label, file) for file in files], [], finder, warnings)
    with blamed_on(source.name):
        return _follow(files[0], source.parent.as_posix(), Disk(finder), finder) or [(files[0],)]


def packed(rows: Sequence[Row]) -> bytes:
    """A zip from which `find_rows` gives the same rows: how lines of several files travel to a server."""
    buffer, lines = io.BytesIO(), []
    with zipfile.ZipFile(buffer, "w") as archive:
        for number, row in enumerate(rows):
            names = [f"{number + 1}/{place + 1}{file.suffix}" for place, file in enumerate(row)]
            lines.append(" ".join(names))
            for name, file in zip(names, row, strict=True):
                with blamed_on(file.label), file.open() as stream:
                    archive.writestr(zipfile.ZipInfo(name), stream.read())
        archive.writestr(zipfile.ZipInfo("dataset.txt"), "\n".join(lines))
    return buffer.getvalue()


def _within(named: list[tuple[str, File]], loose: list[str], finder: Finder, warnings: list[str]) -> list[Row]:
    """A listing stands for all that lies in its folder. If it cannot be followed, those files stand for themselves."""
    pool, given = Pool(named), set(loose)
    listings = [(path, file) for path, file in named if path in given or _name(path) in FOUND_NAMES]
    ruled: dict[int, list[Row]] = {}
    for path, file in sorted(listings, key=lambda pair: (pair[0].count("/"), _name(pair[0]) not in FOUND_NAMES)):
        if id(file) in ruled:
            continue
        try:
            with blamed_on(file.label):
                rows = _follow(file, posixpath.dirname(path), pool, finder)
        except CompileError as error:
            if not any(other.suffix in PHOTOS | ARRAYS | SOUNDS for _, other in named):
                raise
            warnings.append(f"{error} The files that came with it were used instead.")
            ruled[id(file)] = []
        else:
            if rows:
                ruled |= {id(other): [] for _, other in pool.under(posixpath.dirname(path))} | {id(file): rows}
    return [row for _, file in named for row in ruled.get(id(file), [(file,)])]


def _name(path: str) -> str:
    return posixpath.basename(path).lower()


def _follow(listing: File, folder: str, tree: Pool | Disk, finder: Finder) -> list[Row]:
    """Nothing if it is some other text or YAML file."""
    if listing.suffix not in YAML:
        return [tuple(file for _, file in row) for row in _listed(listing, folder, tree, finder)]
    data = read_yaml(listing)
    return [(file,) for _, file in split_photos(data, "train", folder, tree, finder)] if "train" in data else []


def split_photos(data: dict[str, Any], split: str, folder: str, tree: Pool | Disk, finder: Finder) -> list[Entry]:
    """Only `path` and the split are followed, so a `download` script never runs."""
    root, parts = data.get("path", ""), data[split] if isinstance(data[split], list) else [data[split]]
    if (
        not 0 < len(parts) <= MAX_SPLIT_PARTS
        or not all(isinstance(text, str) for text in (root, *parts))
        or "" in parts
    ):
        raise CompileError(f'"{split}" must be a path or a list of up to {MAX_SPLIT_PARTS} paths, and "path" one path')
    photos: list[Entry] = []
    for part in (posixpath.join(root, part) for part in parts):
        for place in places(part, folder):
            if place.lower().endswith(".txt") and (inner := tree.file(place)):
                found = [row[0] for row in _listed(inner, posixpath.dirname(place), tree, finder)]
            else:
                found = [entry for entry in tree.under(place) if entry[1].suffix in PHOTOS]
                finder.count_named(len(found))
            if found:
                break
        else:
            raise CompileError(f'its {split} split "{part[:200]}" holds no photos, or is not there. {tree.remedy}')
        photos += found
    return photos


def _listed(listing: File, folder: str, tree: Pool | Disk, finder: Finder) -> list[tuple[Entry, ...]]:
    def lookup(path: str) -> Entry | None:
        return next(((place, file) for place in places(path, folder) if (file := tree.file(place))), None)

    rows: list[tuple[Entry, ...]] = []
    text = contents(listing, MAX_LIST_BYTES).decode("utf-8-sig", errors="replace")
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if not line or line.startswith("#"):
            continue
        if not rows and posixpath.splitext(line.rstrip('"'))[1].lower() not in PHOTOS | ARRAYS | SOUNDS:
            return []
        # RKNN parts the files of one sample by spaces, and TPU-MLIR by commas.
        files = [file] if (file := lookup(line)) else list(map(lookup, re.split(r"[,\s]+", line[:MAX_PATH_LENGTH])))
        if None in files or not (found := tuple(filter(None, files))):
            raise CompileError(f'line {number} names "{line[:200]}", which is not there. {tree.remedy}')
        finder.count_named(len(found))
        rows.append(found)
    return rows


def read_yaml(file: File) -> dict[str, Any]:
    """Empty if it holds no mapping."""
    import yaml

    try:
        # This loader makes nothing but strings, lists and dicts, and expands no merge keys.
        data = yaml.load(contents(file, MAX_YAML_BYTES), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise CompileError(f"it is not valid YAML ({' '.join(str(error).split())[:200]})") from None
    return data if isinstance(data, dict) else {}
