"""A module for each stage of a build, and the work of `check`, `lock`, `plan` and `preview`."""
