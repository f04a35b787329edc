apiVersion: 1

providers:
  - name: nxlab
    folder: nxlab
    type: file
    disableDeletion: false
    allowUiUpdates: false
    updateIntervalSeconds: 60
    options:
      path: /etc/grafana/dashboards
