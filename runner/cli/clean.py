"""`dlm clean`: remove dlm's own leftovers, and never a live run's."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from runner.cli import values
from runner.errors import ExitStatus, MachineError
from runner.results.store import abandoned_folders
from runner.support import outlet, progress
from runner.support.cache import cache_unused, idle_entries
from runner.support.container_labels import owned_containers, remove_containers
from runner.support.docker_client import connect
from runner.support.files import remove_tree

if TYPE_CHECKING:
    from docker import DockerClient

_Leftover = tuple[str, Callable[[], object]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With no option: the containers of runs that have ended, and half-made files. Results are kept."
    parser.add_argument("--images", action="store_true", help="also the images that dlm built")
    parser.add_argument("--cache", action="store_true", help="also downloads, weights, environments and references")
    parser.add_argument("--all", action="store_true", help="short for --images --cache")
    parser.add_argument("--dry-run", action="store_true", help="only show what would be removed")
    values.add_results_option(parser.add_argument)


def main(options: argparse.Namespace) -> int:
    images, cache = options.images or options.all, options.cache or options.all
    status, found = ExitStatus.OK, False
    with ExitStack() as stack:
        if (images or cache) and not stack.enter_context(cache_unused()):
            progress.warn("a run is in progress, so the cache and the images stay. Try again when it has ended.")
            images = cache = False
            status = ExitStatus.FAILED
        for title, remove in _leftovers(options.results, images=images, cache=cache):
            found = True
            try:
                if not options.dry_run:
                    remove()
                outlet.show(progress.printable(f"{'would remove' if options.dry_run else 'removed'} {title}"))
            except OSError as error:  # the engine's errors are among these
                progress.warn(f"cannot remove {title}: {getattr(error, 'explanation', error)}")
                status = ExitStatus.FAILED
    if not found:
        outlet.show("nothing to remove")
    return status


def _leftovers(results: Path, *, images: bool, cache: bool) -> Iterator[_Leftover]:
    try:
        client = connect()
    except MachineError as error:
        progress.say(f"{error.cause}, so only files are checked")
    else:
        with closing(client):
            yield from _in_engine(client, images=images)
    for folder in abandoned_folders(results):
        yield f"the half-made run {folder}", partial(remove_tree, folder)
    for folder in idle_entries(unfinished_only=not cache):
        what = (
            "the weights and other files that scripts keep in" if folder.parent.name == "scripts" else "the cache entry"
        )
        yield f"{what} {folder}", partial(remove_tree, folder)


def _in_engine(client: DockerClient, *, images: bool) -> Iterator[_Leftover]:
    for container in owned_containers(client):
        if container.is_leftover:
            yield f"the container {container.name}", partial(remove_containers, client, {container.id})
    if images:
        from runner.releases.images import built_images

        for image in built_images(client):
            yield f"the image {image}", partial(client.api.remove_image, image)
