"""What runs labelsieve from a checkout. It is not installed with the package."""
