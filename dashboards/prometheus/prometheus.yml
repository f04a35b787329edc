global:
  scrape_interval: 30s
  scrape_timeout: 20s
  evaluation_interval: 30s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: nxlab
    # A viewer's token. In the compose stack the coordinator writes it here.
    authorization:
      credentials_file: /run/scrape/token
    static_configs:
      - targets: ["coordinator:8470"]
