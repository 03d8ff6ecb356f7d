"""Launching ranks, their collectives, and the watchdog over them. Only `group` imports torch at once."""
