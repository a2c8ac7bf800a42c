"""Reads a file's bytes or text, within the size limit."""

import codecs
import io
import zipfile
from contextlib import suppress
from pathlib import Path

from goodpolicy.core import limits
from goodpolicy.errors import InputError
from goodpolicy.io.writing import FilePath

ZIP_SIGNATURE = b"PK\x03\x04"
_PICKLE_SIGNATURES = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_HEADER_BYTES = 256  # Includes the class name of a pickled object.
_EVALUATION_ARRAYS = {"timesteps.npy", "results.npy"}
_CHECKPOINT_SUFFIXES = (".pth", "data.pkl", "_stable_baselines3_version")
_CELLS_PER_ENTRY = 100  # A table may be this sparse.
_SMALL_TABLE_CELLS = 2**22  # A table of up to this size may be arbitrarily sparse.


def read_bytes(path: FilePath) -> bytes:
    """Read an input file.

    Args:
        path: The file.

    Returns:
        Its contents.

    Raises:
        InputError: If the file is unreadable, exceeds the size limit, or fails `reject_training_output`.
    """
    try:
        _require_size_within_limit(Path(path).stat().st_size, path)
        data = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    reject_training_output(path)
    return data


def reject_training_output(path: FilePath) -> None:
    """Reject a checkpoint or an evaluation log of a training library, and say what to pass instead.

    Args:
        path: Any path. Nothing happens if it is missing or is another kind of file.

    Raises:
        InputError: If the file is a Stable-Baselines3 or PyTorch checkpoint, a pickle, or an `evaluations.npz`.
    """
    if (header := _read_header(path)).startswith(_PICKLE_SIGNATURES):
        if b"VecNormalize" in header:
            raise InputError(
                f"{path} holds the statistics of a VecNormalize, not a policy or a result. Give the .zip checkpoint "
                "as the policy, and this file as --vec-normalize or --baseline-vec-normalize."
            )
        raise InputError(
            f"{path} is a pickle, which is not read here. Load it in your own module. In a command, name the object "
            "as module:name."
        )
    members = list_archive_members(path)
    if members >= _EVALUATION_ARRAYS:
        raise InputError(
            f"{path} is an evaluation log of Stable-Baselines3. It holds the returns of several checkpoints of a "
            "training run, not of one fixed policy. Load the checkpoint to test in Python, and run new episodes with "
            "gp.check(env, model, ...)."
        )
    if any(member.endswith(_CHECKPOINT_SUFFIXES) for member in members):
        raise InputError(
            f"{path} is a Stable-Baselines3 or PyTorch checkpoint, which is not read here. Run it with "
            "goodpolicy check ENV --policy PATH, or load it in Python and call gp.check(env, model, ...)."
        )


def list_archive_members(path: FilePath) -> set[str]:
    """List the files in a zip archive, such as an xlsx or .npz file.

    Args:
        path: Any path.

    Returns:
        The member names, or an empty set if `path` is not a readable zip archive.
    """
    with suppress(OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        if Path(path).is_file():  # Opening a named pipe a second time would block.
            with zipfile.ZipFile(path) as archive:
                return set(archive.namelist())
    return set()


def open_archive(data: bytes, path: FilePath) -> zipfile.ZipFile:
    """Open a zip archive whose uncompressed size is within the size limit.

    Args:
        data: The archive's contents.
        path: Its path, for error messages.

    Returns:
        The open archive.
    """
    archive = zipfile.ZipFile(io.BytesIO(data))
    _require_size_within_limit(sum(member.file_size for member in archive.infolist()), f"{path}, uncompressed,")
    return archive


def decode_text(data: bytes, path: FilePath) -> str:
    """Decode UTF-16 with a byte order mark, else valid UTF-8, else Windows-1252.

    Args:
        data: The file's contents.
        path: Its path, for error messages.

    Returns:
        The text, with line feeds as line endings.
    """
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ["utf-16"] if is_utf16 else ["utf-8-sig", "cp1252"]:
        with suppress(UnicodeDecodeError):
            if "\0" not in (text := data.decode(encoding)):
                # On Windows, csv.writer ends each line with two carriage returns unless newline="" is set.
                return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    raise InputError(f"{path} is not text. Save it as CSV in UTF-8, or as xlsx.")


def require_dense_table(cell_count: int, entry_count: int, path: FilePath) -> None:
    """Reject a table whose rectangle would take far more memory than its contents.

    Args:
        cell_count: Rows times columns.
        entry_count: The size of the contents, in filled cells or characters.
        path: The file, for error messages.
    """
    limit = max(_SMALL_TABLE_CELLS, _CELLS_PER_ENTRY * entry_count)
    limits.require_at_most(cell_count, limit, f"The cell count of {path}", "Delete its empty rows and unused columns.")


def make_damage_error(path: FilePath, description: str, error: Exception) -> InputError:
    """Convert a parser's exception to an `InputError`.

    Args:
        path: The file that failed to parse.
        description: What the file was expected to be, as a noun phrase.
        error: The exception.

    Returns:
        The error to raise, which is `error` itself if that is an `InputError`.
    """
    if isinstance(error, InputError):
        return error
    if members := list_archive_members(path):
        example = min(members)
        return InputError(
            f"{path} is a zip archive with the member {example!r}, and cannot be read as {description} "
            f"({type(error).__name__}: {error}). Extract the file to read, or save it again in that format."
        )
    return InputError(f"{path} is damaged, or is not {description} ({type(error).__name__}: {error}). Save it again.")


def _read_header(path: FilePath) -> bytes:
    with suppress(OSError, ValueError):
        if Path(path).is_file():  # Opening a named pipe a second time would block.
            with Path(path).open("rb") as file:
                return file.read(_HEADER_BYTES)
    return b""


def _require_size_within_limit(byte_count: int, path: FilePath) -> None:
    limits.require_at_most(
        byte_count, limits.MAX_FILE_BYTES, f"The size of {path} in bytes", "Split it, or pass the data from Python."
    )
