from dreamray.cli import main

raise SystemExit(main())
