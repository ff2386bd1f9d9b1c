import sys

from rocke.cli.main import main

sys.exit(main())
