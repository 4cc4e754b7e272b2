"""The parsers that are hunted in, and one way for every contender to run an input."""

import importlib
import json
import signal
import warnings
from pathlib import Path

from explore_cluster.examples.parsers.parsers import Target

LANGUAGES = json.loads(Path(__file__).with_name("seeds.json").read_text(encoding="utf-8"))
# For each package: how to parse a text with it, and the errors by which it refuses one.
PARSERS = {
    "ruamel.yaml": (lambda yaml, text: yaml.YAML().load(text), lambda yaml: yaml.YAMLError),
    "pycparser": (lambda c, text: c.CParser().parse(text), lambda c: c.c_parser.ParseError),
    "html5lib": (lambda html, text: html.parse(text), lambda html: ()),
}
HANG_SECONDS = 1


def load(package):
    """Import a parser, under whatever instruments imports now, and parse its seeds once."""
    module = importlib.import_module(package)
    parse, refusals = PARSERS[package]

    def parse_in_time(text):
        parse_in_time.count += 1
        signal.setitimer(signal.ITIMER_VIRTUAL, HANG_SECONDS)
        try:
            return parse(module, text)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    parse_in_time.count = 0
    signal.signal(signal.SIGVTALRM, _hang)
    warnings.simplefilter("ignore")
    target = Target(package, parse_in_time, refusals(module), **LANGUAGES[package])
    for text in target.seeds:
        assert target.run(text) == (True, None), f"{package} does not accept the seed {text!r}"
    return target


def _hang(*_):
    raise TimeoutError
