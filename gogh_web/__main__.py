"""`python -m gogh_web` is `gogh-server`."""

from gogh_web.main import main

main()
