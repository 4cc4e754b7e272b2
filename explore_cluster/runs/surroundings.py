"""Giving the coordinator what a runner has, as it calls plug-ins too: the data, and packages."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator, Mapping

from explore_cluster.base.errors import InputError
from explore_cluster.fleet.protocol import environments
from explore_cluster.fleet.protocol.code import unmet_requirements
from explore_cluster.fleet.protocol.data import data_variables
from explore_cluster.fleet.protocol.settings import MachineSettings, read_settings
from explore_cluster.runs.launch import Definition

log = logging.getLogger(__name__)


@contextlib.contextmanager
def surroundings(definition: Definition, *, install: bool = False) -> Iterator[None]:
    """Set this process's variables and import path, and put them back afterwards.

    Local nodes inherit both, so they need no environment of their own.
    """
    experiment = definition.experiment
    paths = {name: each.located(definition.folder) for name, each in experiment.data.items()}
    with contextlib.ExitStack() as undo:
        if paths:
            _set_variables(data_variables(paths), undo)
        if install and unmet_requirements(requirements := experiment.code.requirements):
            cache = read_settings(MachineSettings).cache()
            if not (entry := environments.find_environment(cache, requirements)):
                log.info("Installing %s into %s", ", ".join(requirements), cache.root)
                try:
                    entry = environments.build_environment(cache, requirements)
                except environments.BuildFailed as error:
                    raise InputError(f"code.requirements: {error}") from None
            undo.callback(entry.close)
            _set_variables(environments.activated(entry.path, dict(os.environ)), undo)
            sys.path.insert(0, str(environments.site_packages(entry.path)))
            undo.callback(sys.path.remove, sys.path[0])
        yield


def _set_variables(variables: Mapping[str, str], undo: contextlib.ExitStack) -> None:
    for name, value in variables.items():
        if (before := os.environ.get(name)) is None:
            undo.callback(os.environ.pop, name, None)
        elif before != value:
            undo.callback(os.environ.update, {name: before})
        os.environ[name] = value
