"""Speed and memory benchmarks. docs/performance.md gives the method and command of each."""
