"""What every command shares: exit statuses, one-line errors and a quiet TensorFlow."""

import argparse
import contextlib
import gc
import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tfctr.errors import TfctrError

INTERRUPTED = 130
# Keras imports these if it can, for extras that no command uses. They take a fifth of its time.
_OPTIONAL_IMPORTS = ("matplotlib.pyplot", "scipy.signal", "sklearn")


def new_parser(name: str, description: str, examples: str = "") -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        prog=name,
        description=description,
        epilog=examples and f"examples:\n{examples}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )


def names(text: str) -> list[str]:
    """The value of a flag such as `--ignore A,B`."""
    return [name.strip() for name in text.split(",") if name.strip()]


def add_reading_flags(parser: Any) -> None:
    formats = "csv, tsv, parquet, jsonl, criteo, libffm, libsvm, libfm, tfrecord, arff or vw"
    parser.add_argument("--format", metavar="NAME", help=f"{formats}, if the file doesn't tell")
    parser.add_argument("--encoding", metavar="NAME", help="of text files (default: utf-8)")


def add_scoring_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", help="a model folder, as given to tfctr-train --out")
    parser.add_argument("data", nargs="+", metavar="FILE", help="files, globs or folders")
    parser.add_argument("--version", type=int, metavar="N", help="default: the newest published")
    add_reading_flags(parser)
    parser.set_defaults(encoding="utf-8")


def find_run(arguments: argparse.Namespace) -> Path:
    """The folder of the run that `add_scoring_arguments` names."""
    from tfctr.release.folder import ModelFolder

    folder = ModelFolder(arguments.folder)
    return folder.run_path(folder.find(arguments.version))


def run_command(
    parser: argparse.ArgumentParser,
    action: Callable[[argparse.Namespace], None],
    argv: Sequence[str] | None,
) -> int:
    """Runs `action` on the parsed arguments and returns the exit status."""
    arguments = parser.parse_intermixed_args(argv)
    try:
        action(arguments)
        sys.stdout.flush()
    except TfctrError as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return error.exit_status
    except BrokenPipeError:
        # The reader, such as `head`, has what it wanted. Python flushes once more at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"{parser.prog}: interrupted", file=sys.stderr)
        return INTERRUPTED
    return 0


def import_tensorflow() -> None:
    """Imports TensorFlow without its start-up messages, unless TF_CPP_MIN_LOG_LEVEL is set."""
    with importing_tensorflow():
        pass


@contextlib.contextmanager
def importing_tensorflow() -> Iterator[None]:
    """Does that in a thread, while the body reads files. Then tunes malloc for its tensors."""
    if "tensorflow" in sys.modules:
        yield
        return
    with _muted(), _quick_imports(), ThreadPoolExecutor(max_workers=1) as thread:
        importing = thread.submit(_import)
        yield
        importing.result()
    from tfctr.allocator import reuse_freed_memory

    reuse_freed_memory()


def _import() -> None:
    # Otherwise one command takes all of a GPU's memory, and a refresh can't run beside a server.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    import tensorflow as tf

    tf.config.list_physical_devices()


@contextlib.contextmanager
def _quick_imports() -> Iterator[None]:
    # Importing makes millions of lasting objects, which the collector would walk again and again.
    gc.disable()
    # It also holds the interpreter lock, which a reader needs briefly between calls into Arrow.
    sys.setswitchinterval(0.0002)
    hidden = [name for name in _OPTIONAL_IMPORTS if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
        gc.freeze()
        gc.enable()


@contextlib.contextmanager
def _muted() -> Iterator[None]:
    if "TF_CPP_MIN_LOG_LEVEL" in os.environ:
        yield
        return
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # Some messages are written before the log level is read, so descriptor 2 itself is muted
    # for a while. Python's stream moves to a copy, which keeps other threads heard.
    audible = os.dup(2)
    sys.stderr = os.fdopen(audible, "w", buffering=1, errors="backslashreplace")
    with open(os.devnull, "w") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(audible, 2)
    for noisy in ("tensorflow", "absl"):
        logging.getLogger(noisy).setLevel(logging.ERROR)
