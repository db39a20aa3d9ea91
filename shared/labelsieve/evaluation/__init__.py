"""Simulation and measurement: the only part of the library that sees true labels."""
