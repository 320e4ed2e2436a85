"""`python -m pairnet`, the same as the installed command."""

from pairnet.cli.main import main

if __name__ == "__main__":
    main()
