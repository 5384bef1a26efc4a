"""The release's number."""

RELEASE = "0.2.0"
