"""Turning files and records into batches of events."""
