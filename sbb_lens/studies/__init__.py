"""One package for each study, behind the `Study` interface of `base`, and the code that studies share."""
