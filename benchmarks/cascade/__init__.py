"""What the cascade saves on recorded answers. docs/explanation/cascade.md has the figures."""
