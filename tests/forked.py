"""Running a command in a fork of a process that has imported the libraries, which take ten seconds for `train`."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from pairnet.cli.main import main

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload([f"pairnet.cli.{name}" for name in ("main", "reconstruct", "evaluate", "train")])


def run_main(arguments, directory, environment, output_paths):
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    for stream, path in zip((sys.stdout, sys.stderr), output_paths, strict=True):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), stream.fileno())
    sys.argv = arguments
    main()


def run_forked(arguments, directory):
    with tempfile.TemporaryDirectory() as output_directory:
        paths = [Path(output_directory, name) for name in ("stdout", "stderr")]
        process = CONTEXT.Process(target=run_main, args=(arguments, directory, dict(os.environ), paths))
        process.start()
        process.join()
        return subprocess.CompletedProcess(arguments, process.exitcode, *(path.read_text() for path in paths))
