"""sbb_lens against the published algorithms, tuned `transformers` code and other libraries. See docs/speed.md."""
