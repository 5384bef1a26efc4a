"""The release's number."""

RELEASE = "0.3.0"
