"""The files that a release holds: a folder for each kind of output."""
