"""`python -m tiling` is the `tiling` command."""

from tiling.cli import main

if __name__ == "__main__":
    main()
