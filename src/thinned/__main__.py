"""Run the command line as `python -m thinned`."""

from thinned.cli import main

if __name__ == "__main__":
    main()
