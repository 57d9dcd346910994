"""The figures of three papers, for any models. See docs/papers.md."""
