"""``suggest`` and its relatives: starts and features for runs that another program makes."""
