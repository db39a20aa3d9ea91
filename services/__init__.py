"""Thin hosts around the library: the command line and the Kafka services."""
