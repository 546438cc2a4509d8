"""`tfctr-serve`: answers TF Serving's gRPC and REST calls without Docker."""

import argparse
import asyncio
import gc
import logging
from collections.abc import Sequence
from pathlib import Path

from tfctr.cli.command import import_tensorflow, new_parser, run_command
from tfctr.client.protocol import DEFAULT_MAX_BATCH_SIZE
from tfctr.errors import InputError
from tfctr.locations import local_path
from tfctr.server.limits import DEFAULT_UPLOAD_MILLISECONDS, MAX_INPUT_VALUES, MAX_REQUEST_BYTES

EXAMPLES = """\
  tfctr-serve models/ctr
  tfctr-serve models/ctr --host 0.0.0.0 --port 9000 --rest_api_port 9001
"""
_RANGES = {
    "port": (0, 65535),
    "rest_api_port": (0, 65535),
    "rest_api_timeout_in_ms": (1, 86_400_000),
    "version": (0, 2**63 - 1),
    "max_batch_size": (1, MAX_INPUT_VALUES),
    "file_system_poll_wait_seconds": (0.01, 86400),
}


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(_parser(), _serve, argv)


def _parser() -> argparse.ArgumentParser:
    parser = new_parser(
        "tfctr-serve",
        "Serves a model over TF Serving's gRPC and REST protocols, and swaps in new versions.\n"
        f"A request may hold {MAX_REQUEST_BYTES // 2**20} MiB and {MAX_INPUT_VALUES:,} rows.",
        EXAMPLES,
    )
    add = parser.add_argument
    add("folder", nargs="?", type=Path, help="a model folder, as given to tfctr-train --out")
    add("--model_name", metavar="NAME", help="the name in requests (default: the folder's)")
    add("--version", type=int, metavar="N", help="serve this version only (default: the newest)")
    add("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    add("--port", type=int, default=8500, help="for gRPC; 0 is any free port (default: 8500)")
    add("--rest_api_port", type=int, default=8501, metavar="PORT", help="likewise (default: 8501)")
    add(
        "--file_system_poll_wait_seconds",
        type=float,
        default=1.0,
        metavar="SECONDS",
        help="how often to look for new versions (default: 1)",
    )
    add(
        "--rest_api_timeout_in_ms",
        type=int,
        default=DEFAULT_UPLOAD_MILLISECONDS,
        metavar="MS",
        help="how long a request may take to arrive, over gRPC too (default: %(default)s)",
    )
    add(
        "--enable_batching",
        action="store_true",
        help="refuse the requests that TF Serving refuses with batching on",
    )
    add(
        "--max_batch_size",
        type=int,
        metavar="ROWS",
        help=f"the row limit of --enable_batching (default: {DEFAULT_MAX_BATCH_SIZE})",
    )
    add(
        "--model_config_file",
        type=Path,
        metavar="FILE",
        help="TF Serving's list of models, versions and labels, in place of a folder",
    )
    add(
        "--allow_version_labels_for_unavailable_models",
        action="store_true",
        help="needed when that file has labels, as on TF Serving",
    )
    return parser


def _check(arguments: argparse.Namespace) -> None:
    for flag, (lowest, highest) in _RANGES.items():
        value = getattr(arguments, flag)
        if value is not None and not lowest <= value <= highest:
            raise InputError(f"--{flag} must be from {lowest} to {highest}, got {value}")
    if not arguments.host:
        raise InputError("--host must be an address, such as 127.0.0.1 or 0.0.0.0")
    if arguments.max_batch_size and not arguments.enable_batching:
        raise InputError("--max_batch_size needs --enable_batching")
    if arguments.model_config_file:
        if arguments.folder or arguments.model_name or arguments.version is not None:
            raise InputError("--model_config_file replaces the folder, --model_name and --version")
    elif arguments.folder is None:
        raise InputError("give a model folder, or --model_config_file")
    elif not local_path(arguments.folder).is_dir():
        raise InputError(f"{arguments.folder} is not a folder; tfctr-train --out makes one")


def _serve(arguments: argparse.Namespace) -> None:
    _check(arguments)
    import_tensorflow()
    import tensorflow as tf

    from tfctr.allocator import return_large_blocks
    from tfctr.server import lifecycle, model_config
    from tfctr.server.service import Service

    return_large_blocks()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    # Each swap collects garbage while requests wait, so TensorFlow's own objects are left out.
    gc.freeze()
    progress = logging.getLogger("tfctr.server")
    progress.addHandler(logging.StreamHandler())
    progress.setLevel(logging.INFO)
    progress.propagate = False

    if arguments.model_config_file:
        allow_labels = arguments.allow_version_labels_for_unavailable_models
        configs = model_config.read_configs(arguments.model_config_file, allow_labels)
    else:
        name, version = arguments.model_name, arguments.version
        configs = [model_config.config_of_folder(arguments.folder, name, version)]
    max_batch_size = arguments.max_batch_size or DEFAULT_MAX_BATCH_SIZE
    service = Service(configs, max_batch_size if arguments.enable_batching else None)
    asyncio.run(
        lifecycle.serve(
            service,
            arguments.host,
            arguments.port,
            arguments.rest_api_port,
            arguments.file_system_poll_wait_seconds,
            arguments.rest_api_timeout_in_ms / 1000,
        )
    )
