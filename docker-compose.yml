# A team's lab: the coordinator, PostgreSQL, Prometheus and Grafana. `compose/up` writes .env, with random
# passwords, and starts it. See docs/lab/compose.md.
name: nxlab

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: &logging
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

x-health: &health
  interval: 10s
  timeout: 30s
  retries: 6
  start_period: 10m

x-coordinator-image: &coordinator-image
  image: ${NXLAB_COORDINATOR_IMAGE:-nxlab-coordinator:local}
  pull_policy: never  # built here; an image of that name in a registry is somebody else's

# Its adbd has no authentication, so it has no port and only the internal network.
x-device: &device
  profiles: [demo]
  image: ${NXLAB_DEVICE_IMAGE:-nxlab/virtual-device:build-it-with-compose-up--demo}
  pull_policy: never
  restart: unless-stopped
  logging: *logging
  read_only: true
  cap_drop: [ALL]
  cap_add: [CHOWN, DAC_OVERRIDE, FOWNER, KILL, SETGID, SETUID]  # it keeps Android's users apart
  tmpfs: ["/sys/class:size=1m,mode=755"]
  pids_limit: 1024
  mem_limit: 8g
  healthcheck:
    <<: *health
    test: [CMD, devicectl, ready]

services:
  coordinator:
    <<: [*service, *coordinator-image]
    build:
      context: .
      dockerfile: compose/Dockerfile
    init: true
    read_only: true
    # The socket makes this container as powerful as root on the Docker host.
    group_add: ["${DOCKER_GID:?run compose/up once, to write .env}"]
    environment:
      NXLAB_DATABASE_URL: postgresql://nxlab@postgres/nxlab
      PGPASSWORD: &database-password ${NXLAB_DATABASE_PASSWORD:?run compose/up once, to write .env}
    volumes:
      - lab:/var/lib/nxlab
      - scrape-token:/run/scrape
      - /tmp  # on disk: image contexts and exports can be larger than memory
      - &settings ${NXLAB_CONFIG:-./compose/config}:/etc/nxlab:ro
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
    extra_hosts: ["host.docker.internal:host-gateway"]
    networks: [default, database, devices]
    ports: ["127.0.0.1:${NXLAB_PORT:-8470}:8470"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *health
      test:
        - CMD
        - python
        - -ISc
        - |
          import http.client
          lab = http.client.HTTPConnection("127.0.0.1", 8470)
          lab.request("GET", "/api/v1/health")
          raise SystemExit(lab.getresponse().status != 200)

  postgres:
    <<: *service
    image: ${NXLAB_POSTGRES_IMAGE:-postgres:17.10-trixie}
    user: postgres
    shm_size: 256m
    stop_signal: SIGINT
    environment:
      POSTGRES_USER: nxlab
      POSTGRES_DB: nxlab
      POSTGRES_PASSWORD: *database-password
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [database]
    healthcheck:
      <<: *health
      # Over TCP: while the database is being made, a passing server answers on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, nxlab]

  prometheus:
    <<: *service
    image: ${NXLAB_PROMETHEUS_IMAGE:-prom/prometheus:v3.13.4}
    user: nobody
    read_only: true
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=400d
    volumes:
      - prometheus:/prometheus
      - scrape-token:/run/scrape:ro
      - ./dashboards/prometheus:/etc/prometheus:ro
    ports: ["127.0.0.1:${NXLAB_PROMETHEUS_PORT:-9090}:9090"]
    depends_on:
      coordinator: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, promtool, check, ready]

  grafana:
    <<: *service
    image: ${NXLAB_GRAFANA_IMAGE:-grafana/grafana:13.3.1}
    user: "472"
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${NXLAB_GRAFANA_PASSWORD:?run compose/up once, to write .env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fleet.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_AUTO_UPDATE: "false"  # or each start may bring another Prometheus plugin
      # Docker passes on the proxy of its config.json, which cannot reach Prometheus.
      NO_PROXY: &no-proxy prometheus,localhost,127.0.0.1
      no_proxy: *no-proxy
    volumes:
      - grafana:/var/lib/grafana
      - ./dashboards/grafana/datasources:/etc/grafana/provisioning/datasources:ro
      - ./dashboards/grafana/providers:/etc/grafana/provisioning/dashboards:ro
      - ./dashboards/grafana/json:/etc/grafana/dashboards:ro
    ports: ["127.0.0.1:${NXLAB_GRAFANA_PORT:-3000}:3000"]
    depends_on:
      prometheus: {condition: service_healthy}
    healthcheck:
      <<: *health
      # BusyBox's wget knows no no_proxy, so -Y turns the proxy off.
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:3000/api/health"]

  # Names under .invalid can never lead to another machine once the demo is gone.
  demo-1:
    <<: *device
    environment: {NXLAB_DEVICE_NAME: demo-1, NXLAB_DEVICE_SERIAL: demo-1}
    networks:
      devices: {aliases: [demo-1.invalid]}

  demo-2:
    <<: *device
    environment: {NXLAB_DEVICE_NAME: demo-2, NXLAB_DEVICE_SERIAL: demo-2, NXLAB_DEVICE_MODEL: Virtual-G1}
    networks:
      devices: {aliases: [demo-2.invalid]}

  # Connects the two devices, adds the demo suite, runs it once and exits.
  demo-suite:
    <<: [*service, *coordinator-image]
    profiles: [demo]
    restart: "no"
    network_mode: service:coordinator
    command: [sh, /usr/src/nxlab/compose/demo/start.sh, "demo-1.invalid:5555", "demo-2.invalid:5555"]
    volumes: ["lab:/var/lib/nxlab", *settings]
    depends_on:
      coordinator: {condition: service_healthy}
      demo-1: {condition: service_healthy}
      demo-2: {condition: service_healthy}

networks:
  database: {internal: true}
  devices: {internal: true}

volumes:
  lab:
  scrape-token:
  postgres:
  prometheus:
  grafana:
