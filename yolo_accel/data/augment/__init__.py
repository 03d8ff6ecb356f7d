"""Augmentation. A plan is drawn on the host; boxes follow it there, and pixels follow it on the device.

A sample is a view of a plane on which four tiles meet at the origin. Without mosaic, three of them are empty.
"""
