"""Backbones as ordered lists of layers, and the heads that sit on them."""
