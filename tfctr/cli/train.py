"""`tfctr-train`: from a click log to a published version."""

import argparse
import contextlib
import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tfctr.cli.command import import_tensorflow, importing_tensorflow, run_command
from tfctr.cli.train_flags import MODEL_NAMES, train_parser
from tfctr.config import Config, read_settings
from tfctr.errors import InputError, NotPublishedError
from tfctr.training.workers import worker_role

if TYPE_CHECKING:
    from tfctr.dataset.clicklog import Sources
    from tfctr.release.folder import ModelFolder
    from tfctr.release.gate import Ruling
    from tfctr.trained import TrainedModel


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(train_parser(), _dispatch, argv)


def _dispatch(arguments: argparse.Namespace) -> None:
    from tfctr.release.folder import ModelFolder

    settings = _settings(arguments)
    if arguments.compare is not None:
        _compare(arguments, settings)
    elif arguments.out is None:
        raise InputError("Name the model folder with --out, as in: --out models/ctr")
    elif arguments.rollback or arguments.publish is not None or arguments.prune is not None:
        if settings or arguments.demo:
            raise InputError("--rollback, --publish and --prune take nothing but --out.")
        _manage(ModelFolder(arguments.out), arguments)
    else:
        _train(ModelFolder(arguments.out), arguments, settings)


def _settings(arguments: argparse.Namespace) -> dict[str, Any]:
    given = {name: v for name, v in vars(arguments).items() if name in Config.__struct_fields__}
    given |= {name: dict(given[name]) for name in ("multi", "sequence", "hash") if name in given}
    if not given.get("data"):
        given.pop("data", None)
    elif arguments.demo:
        raise InputError("--demo brings its own log. Give either that or files.")
    stored = read_settings(arguments.config) if arguments.config else {}
    if "data" in given or arguments.demo:
        # Another log has other validation and test rows.
        same_log = stored.get("data", given.get("data")) == given.get("data")
        stored = {k: v for k, v in stored.items() if same_log or k not in ("valid", "test")}
    if arguments.demo:
        from tfctr.cli.demo import LABELS

        stored = {"label": LABELS} | stored
    Config().updated(**stored | given)
    return stored | given


def _sources(arguments: argparse.Namespace) -> Sources:
    from tfctr.cli.demo import demo_sources
    from tfctr.dataset.clicklog import Sources

    return demo_sources() if arguments.demo else Sources()


def _manage(folder: ModelFolder, arguments: argparse.Namespace) -> None:
    if arguments.prune is None:
        import_tensorflow()
    if arguments.rollback:
        print("Withdrew version {}. Version {} is served.".format(*folder.roll_back()))
    elif arguments.publish is not None:
        folder.publish(folder.find(arguments.publish))
        print(f"Published run {arguments.publish}. Version {folder.published()[-1]} is served.")
    else:
        print(f"Deleted runs: {', '.join(map(str, folder.prune(arguments.prune))) or 'none'}.")


def _compare(arguments: argparse.Namespace, settings: dict[str, Any]) -> None:
    if arguments.out:
        raise InputError("--compare prints a table and publishes nothing. Leave --out out.")
    import_tensorflow()
    from tfctr.api import compare

    models = MODEL_NAMES if arguments.compare in ([], ["all"]) else arguments.compare
    if arguments.demo:
        sources = _sources(arguments)
        settings |= {"data": sources.data, "join": sources.join}
    table = compare(models=models, verbose=not arguments.quiet, **settings).reset_index()
    seconds = {"seconds": "{:.1f}".format}
    print(table.to_string(index=False, float_format="{:.4f}".format, formatters=seconds))


def _train(folder: ModelFolder, arguments: argparse.Namespace, settings: dict[str, Any]) -> None:
    from tfctr.allocator import share_heaps
    from tfctr.dataset.intake import NothingNewError
    from tfctr.job import Job, Origin
    from tfctr.progress import Progress

    share_heaps()
    workers, is_chief = worker_role()
    progress = Progress(is_chief and not arguments.quiet)
    sources = _sources(arguments)
    if workers > 1:
        import_tensorflow()
        from tfctr.training.cluster import default_cluster

        sources = dataclasses.replace(sources, team=default_cluster())
    with folder.locked() if is_chief else contextlib.nullcontext():
        is_warm = arguments.warm_start and folder.published()
        if arguments.warm_start and not is_warm:
            progress.say(f"{folder.path} has no published version yet, so training starts afresh.")
        try:
            with importing_tensorflow():
                if is_warm:
                    job = Job.warm(sources, settings, progress, Origin.served_by(folder))
                else:
                    job = Job.afresh(sources, settings, progress, folder)
        except NothingNewError as error:
            if not is_warm:
                raise
            print(f"{error} Nothing was changed: version {folder.find()} is served.")
            return
        trained = job.train(folder.checkpoint)
        if is_chief:
            from tfctr.release.publishing import rule_on

            ruling = rule_on(trained, folder, job.origin.load() if job.origin else None)
            del job
            _publish(trained, folder, ruling, arguments)


def _publish(
    trained: TrainedModel, folder: ModelFolder, ruling: Ruling, arguments: argparse.Namespace
) -> None:
    from tfctr.cli.demo import tour
    from tfctr.release.publishing import publish
    from tfctr.run import Run
    from tfctr.training.checkpoints import clear_checkpoints

    run, refusal = Run(trained), None
    try:
        version = publish(trained, folder, arguments.force, ruling)
    except NotPublishedError as error:
        refusal = error
    clear_checkpoints(folder.checkpoint)
    print(run)
    if refusal:
        raise refusal
    if arguments.demo and worker_role()[0] == 1:
        print("", *tour(run), sep="\n")
    print(f"\nPublished {folder.serving_path(version)}")
    print(f"Report: {folder.run_path(version) / 'report.html'}")
