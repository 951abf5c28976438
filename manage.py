#!/usr/bin/env python3
"""`python manage.py` is `gogh-server`."""

from gogh_web.main import main

if __name__ == "__main__":
    main()
