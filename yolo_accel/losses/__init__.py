"""Assigners and losses."""
