"""The entry point of `python -m rondel`."""

import sys

from rondel._command import main

sys.exit(main())
