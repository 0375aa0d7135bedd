"""`python -m rcai` is `rcai`."""

from rcai.cli.main import main

main()
