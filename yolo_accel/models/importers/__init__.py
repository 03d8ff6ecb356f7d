"""Readers of other projects' model files and weights. None of them runs anything that a file holds."""
