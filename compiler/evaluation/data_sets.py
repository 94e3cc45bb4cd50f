"""Finds the samples of an evaluation set, and each one's labels. No sample is read here.

A set is one of three kinds. In Ultralytics' layout, a photo under `images` has its objects in a text file of the same
name under `labels`, or its mask under `masks`; a data.yaml may name the split and the classes. Otherwise a folder for
each class gives the labels. Anything else is unlabelled.
"""

from __future__ import annotations

import io
import json
import posixpath
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from compiler.calibration.files import ARRAYS, PHOTOS, SOUNDS, File, Finder, blamed_on
from compiler.calibration.listings import YAML, Upload, find_rows, is_listing, read_yaml, split_photos
from compiler.calibration.trees import Disk, Entry, Pool
from compiler.errors import CompileError
from compiler.importers.metadata import Metadata, keypoint_shape, listed_names

SPLITS = ("val", "valid", "validation", "test")
"""In order of preference."""
MASK_FOLDERS = ("masks", "annotations", "labels")


@dataclass(frozen=True)
class Item:
    path: str
    file: File
    labels: File | None = None
    """A text file of objects, or a mask. A photo that has none holds no object."""
    folder: str = ""
    """Which may be its class."""


@dataclass(frozen=True)
class DataSet:
    items: Sequence[Item]
    facts: Metadata = field(default_factory=Metadata)
    """The task that its labels suggest, and what its data.yaml says."""

    @property
    def has_label_files(self) -> bool:
        return any(item.labels for item in self.items)


@contextmanager
def as_evaluation() -> Iterator[None]:
    """The readers are those of calibration, and speak of that."""
    try:
        yield
    except CompileError as error:
        raise CompileError(str(error).replace("Calibration data", "Evaluation data", 1), error.fix) from None


def open_set(source: Sequence[Path] | Upload, resources: ExitStack) -> DataSet:
    finder, paths = Finder(resources), source.paths if isinstance(source, Upload) else source
    with as_evaluation():
        if not isinstance(source, Upload) and len(paths) == 1 and is_listing(paths[0]):
            if paths[0].suffix.lower() in YAML:
                return _described(paths[0].as_posix(), File.at(paths[0]), Disk(finder), finder)
            named = [(file.label, file) for row in find_rows(paths[0], finder, []) for file in row]
            return _laid_out(named, Disk(finder))
        names = source.names if isinstance(source, Upload) and source.names else [path.name for path in paths]
        named = [entry for pair in zip(names, paths, strict=True) for entry in _entries(*pair, finder)]
        descriptions = sorted((entry for entry in named if entry[1].suffix in YAML), key=lambda e: e[0].count("/"))
        for path, file in descriptions:
            with blamed_on(file.label):
                is_data_set = not read_yaml(file).keys().isdisjoint((*SPLITS, "train"))
            if is_data_set:
                return _described(path, file, Pool(named), finder)
        return _laid_out(named, Pool(named))


def _entries(name: str, path: Path, finder: Finder) -> list[Entry]:
    """A zip counts as unpacked where it lies."""
    if path.is_dir():
        return [(f"{name}/{file.label}", file) for file in finder.find(path)]
    folder = posixpath.dirname(name)
    return [(posixpath.join(folder, file.label.removeprefix(f"{path.name}/")), file) for file in finder.find(path)]


def _described(path: str, file: File, tree: Pool | Disk, finder: Finder) -> DataSet:
    with blamed_on(file.label):
        data = read_yaml(file)
        if not (split := next((name for name in SPLITS if data.get(name)), None)):
            raise CompileError('it names no "val" or "test" split. Add one, with photos that training did not see')
        photos = split_photos(data, split, posixpath.dirname(path), tree, finder)
    stated = data.get("masks_dir")
    items = [_labelled(entry, tree, (stated,) if isinstance(stated, str) else MASK_FOLDERS) for entry in photos]
    return _with_facts(items, listed_names(data.get("names")), keypoint_shape(data.get("kpt_shape")))


def _laid_out(named: list[Entry], tree: Pool | Disk) -> DataSet:
    samples = [entry for entry in named if entry[1].suffix in PHOTOS | ARRAYS | SOUNDS]
    for split in SPLITS:
        folders = [{part.lower() for part in path.split("/")[:-1]} for path, _ in samples]
        if any("train" in parts for parts in folders) and any(split in parts for parts in folders):
            samples = [entry for entry, parts in zip(samples, folders, strict=True) if split in parts]
    if not samples:
        raise CompileError(
            "The evaluation data holds no samples. Give photos or arrays, as a folder, zip or data.yaml."
        )
    photos = [entry for entry in samples if "images" in entry[0].lower().split("/")[:-1] and entry[1].suffix in PHOTOS]
    if (labelled := _with_facts([_labelled(entry, tree, MASK_FOLDERS) for entry in photos])).has_label_files:
        return labelled
    parts = [path.split("/") for path, _ in samples]
    depth = len(posixpath.commonprefix([folders[:-1] for folders in parts]))
    are_classes = all(len(folders) > depth + 1 for folders in parts)
    items = [Item(*entry, folder=folders[depth] * are_classes) for entry, folders in zip(samples, parts, strict=True)]
    return DataSet(items, Metadata("classify" * are_classes))


def _labelled(entry: Entry, tree: Pool | Disk, mask_folders: Sequence[str]) -> Item:
    parts = posixpath.splitext(entry[0])[0].split("/")
    at = max((index for index, part in enumerate(parts[:-1]) if part.lower() == "images"), default=None)
    stems = (
        [] if at is None else [[*parts[:at], name, *parts[at + 1 :]] for name in ("labels", "Labels", *mask_folders)]
    )
    places = [f"{'/'.join(stem)}.txt" for stem in (*stems[:2], parts)] + [f"{'/'.join(stem)}.png" for stem in stems[2:]]
    spellings = (spelt for place in places for spelt in (place, place[:-3] + place[-3:].upper()))
    return Item(*entry, next(filter(None, map(tree.file, spellings)), None))


def _with_facts(items: list[Item], names: tuple[str, ...] = (), keypoints: tuple[int, int] | None = None) -> DataSet:
    kinds = {item.labels.suffix for item in items if item.labels}
    if kinds == {".png"}:
        return DataSet([item for item in items if item.labels], Metadata("semantic", names))
    return DataSet(items, Metadata("", names, keypoints))


def packed(paths: Sequence[Path]) -> bytes:
    """A zip of just the files in use, from which `open_set` gives the same set: how it travels to a server."""
    buffer = io.BytesIO()
    with ExitStack() as resources, zipfile.ZipFile(buffer, "w") as archive, as_evaluation():
        found = open_set(paths, resources)
        for number, item in enumerate(found.items):
            place = f"{number:06}/{posixpath.basename(item.path)}"
            if found.has_label_files or found.facts.class_names:
                files = {f"images/{place}": item.file}
                if item.labels:
                    files[f"labels/{posixpath.splitext(place)[0]}{item.labels.suffix}"] = item.labels
            else:
                files = {f"{item.folder}/{place}" if item.folder else place.replace("/", "-"): item.file}
            for name, file in files.items():
                with blamed_on(file.label), file.open() as stream:
                    archive.writestr(zipfile.ZipInfo(name), stream.read())
        if found.has_label_files or found.facts.class_names:
            described = {"val": "images", "names": found.facts.class_names, "kpt_shape": found.facts.keypoints}
            archive.writestr(zipfile.ZipInfo("data.yaml"), json.dumps(described, ensure_ascii=False))
    return buffer.getvalue()
