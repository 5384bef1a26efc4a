"""Matplotlib figures. Importing a module here imports Matplotlib, so do it on first use."""
