"""Shows what calls changed: as a list of files, and as a patch that `git apply` takes."""
