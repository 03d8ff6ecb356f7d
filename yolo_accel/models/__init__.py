"""Blocks, heads, the graph builder, and weights."""
