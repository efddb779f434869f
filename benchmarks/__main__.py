"""Times Doppio. `SUBCOMMAND --help` says what each subcommand measures."""

import argparse
import importlib
import pkgutil
import sys

from . import commands


def main() -> None:
    names = [module.name.replace("_", "-") for module in pkgutil.iter_modules(commands.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("subcommand", choices=names)
    name = parser.parse_args(sys.argv[1:2]).subcommand
    # Only the chosen module is imported, so that a subcommand without pycaffe runs without it.
    command = importlib.import_module(f"{commands.__name__}.{name.replace('-', '_')}")
    parser = argparse.ArgumentParser(prog=f"{parser.prog} {name}", description=command.__doc__)
    command.add_arguments(parser)
    try:
        command.run(parser.parse_args(sys.argv[2:]))
    except (RuntimeError, OSError) as error:  # BenchmarkError and caffe.Error are RuntimeErrors.
        sys.exit(str(error))


if __name__ == "__main__":
    main()
