"""`python -m lreid_plugins` is `lreid-bench`."""

from lreid_plugins.cli import main

if __name__ == "__main__":
    main(prog_name="lreid-bench")
