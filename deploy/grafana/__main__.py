"""`python -m deploy.grafana`: write the dashboards' JSON files."""

from .build import dashboard_files

for path, content in dashboard_files().items():
    path.write_text(content)
