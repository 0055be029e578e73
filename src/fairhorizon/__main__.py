"""`python -m fairhorizon`."""

from fairhorizon.cli.commands import main

main()
