"""The release's number."""

RELEASE = "0.1.0"
