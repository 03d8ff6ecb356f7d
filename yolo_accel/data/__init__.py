"""Readers, checks, the order of samples, and augmentation."""
