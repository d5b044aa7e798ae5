"""Engines that hold a frame in parts, and run functions on them."""
