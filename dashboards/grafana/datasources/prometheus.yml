apiVersion: 1

datasources:
  - name: nxlab
    uid: nxlab-prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    editable: false
    jsonData:
      httpMethod: POST
      timeInterval: 30s  # the scrape interval, from which Grafana derives $__rate_interval
