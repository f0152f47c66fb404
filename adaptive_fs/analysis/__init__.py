"""One epoch's decision and its memory, whoever ran the dynamics."""
