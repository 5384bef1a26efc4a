"""Logs whose states hold measurements: their scales and features, a model of practice, and a policy's gain.

The questions here have the shape (measurements, levels, actions, labels). A level is one value of one label
column, and a label is a combination of one level from each.
"""
