"""Versioned files: a JSON document, alone or in a ZIP archive beside `.npy` arrays.

Each part declares the schema of its own section, as a `msgspec.Struct`.
"""

import contextlib
import io
import json
import math
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, BinaryIO, TypeAlias

import msgspec
import numpy as np

from budgetrl.base.checks import Array, require_memory
from budgetrl.base.errors import InputError
from budgetrl.storage.atomic import PathLike, replacing, write_bytes

# Decoded JSON, whose type only the file knows. Use it inside `reading`, which reports a wrong one.
Json: TypeAlias = Any
Document = dict[str, Json]

# Raise a number when its format changes, and migrate older files where they are read.
VERSIONS = {"policy": 3, "agent": 3, "journal": 3, "result": 1, "trial": 1}

_DAMAGE = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    EOFError,
    RuntimeError,
    SyntaxError,
    struct.error,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
    msgspec.MsgspecError,
)


@contextlib.contextmanager
def reading(name: PathLike, kind: str) -> Iterator[None]:
    """Whatever goes wrong while a file is taken apart is reported as a fault of that file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror or error}") from None
    except _DAMAGE as error:
        raise InputError(f"{name} is damaged, or is not a budgetrl {kind} file ({error})") from None


def check_version(kind: str, version: int) -> None:
    if not 1 <= version <= VERSIONS[kind]:
        raise InputError(
            f"it has {kind} format version {version}, and this budgetrl reads up to version "
            f"{VERSIONS[kind]}: upgrade to a newer budgetrl"
        )


def _encode(kind: str, document: Mapping[str, object]) -> bytes:
    stamped = {"format": f"budgetrl-{kind}", "version": VERSIONS[kind], **document}
    return json.dumps(stamped, default=lambda value: value.tolist(), allow_nan=False).encode()


def _decode(kind: str, data: bytes) -> Document:
    document = json.loads(data)
    if document["format"] != f"budgetrl-{kind}":
        raise InputError(f"it is a {document['format']!r} file, not a budgetrl {kind}")
    check_version(kind, document["version"])
    return document


def save_document(path: PathLike, kind: str, document: Mapping[str, object]) -> None:
    write_bytes(path, _encode(kind, document))


def load_document(path: PathLike, kind: str) -> Document:
    with reading(path, kind):
        return _decode(kind, Path(path).read_bytes())


def pack(file: BinaryIO, kind: str, document: Mapping[str, object], arrays: Mapping[str, Array]) -> None:
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("document.json", _encode(kind, document))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.ascontiguousarray(array), (1, 0), allow_pickle=False)


def save_archive(
    path: PathLike, kind: str, document: Mapping[str, object], arrays: Mapping[str, Array]
) -> None:
    with replacing(path) as file:
        pack(file, kind, document, arrays)


def unpack(source: PathLike | BinaryIO, kind: str) -> tuple[Document, dict[str, Array]]:
    """The document and arrays of an archive. Call it, and use its result, inside `reading`."""
    with zipfile.ZipFile(source) as archive:
        require_memory("its contents", 2 * sum(member.file_size for member in archive.infolist()))
        document = _decode(kind, archive.read("document.json"))
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        return document, {name[:-4]: _array(name, archive.read(name)) for name in names}


def is_archive(path: PathLike) -> bool:
    """A workbook is a zip file too."""
    if not zipfile.is_zipfile(path):
        return False
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return "document.json" in archive.namelist()
    return False


def _array(name: str, data: bytes) -> Array:
    buffer = io.BytesIO(data)
    np.lib.format.read_magic(buffer)
    shape, _, dtype = np.lib.format.read_array_header_1_0(buffer)
    require_memory(f"array {name} of shape {shape}", math.prod(shape) * dtype.itemsize)
    return np.frombuffer(data, dtype, offset=buffer.tell()).reshape(shape).copy()


Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]


def to_plain(saved: object) -> Document:
    """A schema's instance as JSON's own types."""
    return msgspec.to_builtins(saved, enc_hook=lambda number: number.tolist())


def checked_like(fresh: Array, name: str, saved: Array, may_be_missing: bool = False) -> Array:
    """`saved`, if it has the type and the shape of `fresh`. NaN stands for a missing value."""
    if (saved.dtype, saved.shape) != (fresh.dtype, fresh.shape) or not (
        may_be_missing or (saved == saved).all()
    ):
        raise ValueError(f"{name} does not fit the agent's settings")
    return saved


def require_positions(name: str, positions: Array, end: int) -> None:
    """Kernels check no index, so each saved one is checked as it is read."""
    if not ((positions >= 0) & (positions < end)).all():
        raise ValueError(f"{name} holds positions that are out of range")
