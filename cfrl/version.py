"""The release's number."""

RELEASE = "0.2.0"
# The oldest release whose runs give the tables of this one. Raising it makes sweeps do their runs again.
SAME_TABLES_SINCE = "0.1.0"
