global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: labelsieve
    # Every container of ours has this network alias, so replicas are found as they come and go.
    dns_sd_configs:
      - names: [labelsieve-services]
        type: A
        port: 8000
        refresh_interval: 5s
