import sys

from tstm.cli.main import main

sys.exit(main())
