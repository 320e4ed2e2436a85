"""Find the tracks of events. See `python reconstruct.py --help`."""

from pairnet.cli.main import run_command

if __name__ == "__main__":
    run_command("reconstruct")
