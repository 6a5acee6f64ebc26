"""Checking, packing and repair, off the commit path."""
