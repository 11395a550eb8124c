"""`python -m modelyard.profiling`: a sweep in a pod."""

from modelyard.measure.profiling.main import main

if __name__ == "__main__":
    raise SystemExit(main())
