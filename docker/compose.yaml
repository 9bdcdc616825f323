# The gateway, a llama.cpp server, Prometheus and Grafana. See docs/team.md.
name: modelyard

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local} # the default driver never rotates

services:
  gateway:
    <<: *service
    build:
      context: ..
      dockerfile: docker/Dockerfile
    environment:
      MODELYARD_CONFIG: /etc/modelyard/modelyard.yaml
      MODELYARD_API_KEY: ${MODELYARD_API_KEY:?set it in docker/.env, a copy of .env.example}
      MODELYARD_METRICS_KEY: ${MODELYARD_METRICS_KEY:?set it in docker/.env, a copy of .env.example}
    ports: ["${GATEWAY_ADDRESS:-0.0.0.0}:${GATEWAY_PORT:-8000}:8000"]
    volumes:
      # A folder, since a mounted file goes stale when an editor replaces it.
      - ./gateway:/etc/modelyard:ro
      - database:/var/lib/modelyard
    read_only: true
    tmpfs: [/tmp]
    stop_grace_period: 75s # longer than server.grace, or Docker kills the drain
    # This also makes Compose stop the gateway first, while its engine still runs.
    depends_on:
      llama: {condition: service_healthy}

  llama:
    <<: *service
    image: ghcr.io/ggml-org/llama.cpp:server-b9282
    command:
      - --hf-repo
      - ${LLAMA_MODEL:-ggml-org/Qwen3-1.7B-GGUF:Q4_K_M}
      - --host
      - 0.0.0.0
      - --port
      - "8080"
      - --parallel
      - ${LLAMA_SLOTS:-2}
      - --ctx-size
      - ${LLAMA_CONTEXT:-16384}
      - --cache-ram # MiB for past prompts; the default of 8192 outgrows a small machine
      - "1024"
    environment:
      LLAMA_CACHE: /models
      HF_TOKEN:
    volumes: ["models:/models"]
    healthcheck:
      test: [CMD, curl, --fail, --silent, --noproxy, "*", "http://127.0.0.1:8080/health"]
      interval: 10s
      start_period: 30m # the first start downloads the model

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.5
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - ./prometheus/gateways.yml:/etc/prometheus/gateways.yml:ro
      - prometheus:/prometheus
    secrets:
      - {source: metrics_key, target: /etc/prometheus/metrics_key}
    healthcheck:
      test: [CMD, promtool, check, ready]
      interval: 10s
      start_period: 1m

  grafana:
    <<: *service
    image: grafana/grafana:12.4.10
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in docker/.env, a copy of .env.example}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/modelyard.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/dashboards:/etc/grafana/provisioning/dashboards:ro
      - grafana:/var/lib/grafana
    healthcheck:
      test: [CMD, curl, --fail, --silent, --noproxy, "*", "http://127.0.0.1:3000/api/health"]
      interval: 10s
      start_period: 2m
    depends_on:
      prometheus: {condition: service_healthy}

secrets:
  metrics_key: {environment: MODELYARD_METRICS_KEY}

volumes:
  database:
  models:
  prometheus:
  grafana:
