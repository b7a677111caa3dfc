"""Scripts that make the figures of docs/results.md."""
