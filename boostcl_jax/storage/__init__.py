"""Models on disk. docs/architecture.md describes the layout."""
