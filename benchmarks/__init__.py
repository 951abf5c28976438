"""Scripts that measure GOGH. docs/benchmarks.md has their figures."""
