"""Starts the `warploom` command, which a wheel keeps inside the package."""

import os
import sys
from pathlib import Path


def main() -> None:
    command = Path(__file__).with_name("warploom")
    if not command.exists():
        sys.exit("this package is part of a build tree, whose command is build/warploom")
    os.execv(command, ["warploom", *sys.argv[1:]])


if __name__ == "__main__":
    main()
