"""The commands that work on existing files, built from the parts of a live campaign."""
