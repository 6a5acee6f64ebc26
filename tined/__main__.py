import sys

from tined.daemon.main import main

sys.exit(main())
