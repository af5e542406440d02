"""`python -m dist_lp` is `dist-lp`."""

from dist_lp.cli import main

if __name__ == "__main__":
    main()
