"""Train a model. See `python train.py --help`."""

from pairnet.cli.main import run_command

if __name__ == "__main__":
    run_command("train")
