# Both gateways' config under compose.replicas.yaml. docs/reference/configuration.md lists every key.
server:
  grace: 60s # keep it below stop_grace_period in compose.yaml
  database: /var/lib/modelyard/modelyard.db # gateways on several machines need PostgreSQL
  redis: redis://valkey:6379

keys:
  - name: admin
    key: ${MODELYARD_API_KEY}
    admin: true
  - name: prometheus
    key: ${MODELYARD_METRICS_KEY}
    metrics: true
    models: []

models:
  chat:
    adapter: llama.cpp
    url: [http://llama:8080, http://llama-2:8080]
