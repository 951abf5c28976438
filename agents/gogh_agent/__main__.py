"""`python -m gogh_agent` is `gogh-agent`."""

import sys

from gogh_agent.cli.main import main

sys.exit(main())
