"""A zip of one JSON document and the arrays that it refers to."""

import functools
import json
import os
import shutil
import uuid
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np

from jaxglm.storage.values import from_json, to_json

File = str | os.PathLike[str] | IO[bytes]
VERSION = 1
_DOCUMENT = "model.json"


def write(file: File, fields: dict[str, Any]) -> None:
    """A path holds either what it held before or the whole new file, whatever happens on the way."""
    if not isinstance(file, str | os.PathLike):
        return _write(file, fields)
    target = Path(file).resolve()
    draft = target.with_name(f"{target.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with draft.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            _write(stream, fields)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _write(stream: IO[bytes], fields: dict[str, Any]) -> None:
    arrays: dict[str, np.ndarray] = {}

    def keep(array: np.ndarray) -> str:
        arrays[name := f"{len(arrays)}.npy"] = array
        return name

    document = json.dumps({"format": "jaxglm", "version": VERSION} | to_json(fields, keep), allow_nan=False)
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open(_DOCUMENT, "w") as member:
            member.write(document.encode())
        for name, array in arrays.items():
            # Anything but zeros takes longer to deflate than to write. A bare `ZipInfo` is stored as it is.
            is_sparse = np.count_nonzero(array) < array.size / 2
            with archive.open(name if is_sparse else zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read(file: File) -> dict[str, Any]:
    """The fields that `write` was given. The zip's checksums reveal any damaged byte."""
    try:
        with zipfile.ZipFile(file) as archive:
            document = archive.read(_DOCUMENT) if _DOCUMENT in archive.namelist() else b"{}"
            _check_version(json.loads(document))
            find = functools.partial(_read_array, archive)
            fields: dict[str, Any] = json.loads(document, object_hook=lambda found: from_json(found, find))
    except (zipfile.BadZipFile, zlib.error, EOFError, json.JSONDecodeError, RuntimeError) as error:
        raise ValueError(f"it is truncated, damaged, or not a file that jaxglm saved ({error})") from error
    return fields


def _check_version(header: Any) -> None:
    if not isinstance(header, dict) or header.get("format") != "jaxglm" or type(header.get("version")) is not int:
        raise ValueError("it is not a file that jaxglm saved")
    if not 1 <= header["version"] <= VERSION:
        raise ValueError(
            f"it has format version {header['version']}, and this release reads up to {VERSION}; upgrade jaxglm"
        )


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        array: np.ndarray = np.lib.format.read_array(member, allow_pickle=False)
        if member.read(1):  # a checksum is compared only at the end of its member
            raise zipfile.BadZipFile(f"{name} is longer than its header says")
    return array
