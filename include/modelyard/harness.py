"""`python -m modelyard.harness`: public benchmarks, in a pod or a child process."""

from modelyard.measure.benchmarks.main import main

if __name__ == "__main__":
    raise SystemExit(main())
