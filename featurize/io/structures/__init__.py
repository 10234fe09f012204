"""Structures as arrays, dicts and Python objects, and what every parser gives."""
