"""The source of the dashboards' JSON. `python -m deploy.grafana` writes it again."""
