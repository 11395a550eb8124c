"""`python -m modelyard.engine`: the CPU engine."""

from modelyard.platforms.local.engine.main import main

if __name__ == "__main__":
    raise SystemExit(main())
