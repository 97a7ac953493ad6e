"""`python -m cuvee`, which is the same as the `cuvee` command."""

from cuvee.cli import main

main()
