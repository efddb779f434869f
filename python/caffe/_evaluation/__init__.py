"""Scores a model on a data set, and reports on it."""
