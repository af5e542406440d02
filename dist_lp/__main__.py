"""`python -m dist_lp` is `dist-lp`."""

from dist_lp.cli import command

if __name__ == "__main__":
    command()
