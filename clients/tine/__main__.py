import sys

from tine.cli.main import main

sys.exit(main())
