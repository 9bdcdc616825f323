# See docs/reference/kubernetes.md.

image:
  repository: "" # Build docker/Dockerfile, and push it to a registry of yours.
  tag: "" # The chart's appVersion by default.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Each is one key of a Secret that you have made. With `name: ""`, the gateways go without it.
secrets:
  adminKey: {name: modelyard, key: admin-key}
  metricsKey: {name: modelyard, key: metrics-key}
  database: {name: modelyard, key: database-url} # postgresql://…
  redis: {name: "", key: redis-url} # Without it, each gateway counts keys' limits by itself.
  huggingFaceToken: {name: "", key: hugging-face-token}

# The gateways' config file, as in docs/reference/configuration.md. The chart adds the secrets above, the
# drain's times and the vLLM pool. Running gateways reload it when it changes.
config:
  server: {}
  keys: []
  models: {}

# Files to put beside it, by name, such as a model's `template`.
files: {}

gateway:
  replicas: 3
  drainDelaySeconds: 10 # For the Service and any ingress to learn that a gateway is stopping.
  graceSeconds: 600 # For the replies that are running then. It exits as soon as they have ended.
  maxUnavailable: 1 # The disruption budget.
  env: [] # As in a container. The config can use each as ${NAME}.
  resources:
    requests: {cpu: "1", memory: 512Mi} # A gateway is one process, and uses about one core at most.
    limits: {memory: 2Gi}
  user: {runAsUser: 10001, runAsGroup: 10001} # The image's.
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

service:
  type: ClusterIP
  port: 8000
  annotations: {}

# Both need the Prometheus Operator.
monitoring:
  serviceMonitor: false
  alerts: false
  labels: {} # Those by which your Prometheus selects them.

vllm:
  enabled: false
  name: chat # The model's name for clients. More of its keys can go under config.models.
  model: "" # A Hugging Face id.
  args: [] # For `vllm serve`, as in ["--max-model-len=32768"].
  image: vllm/vllm-openai:v0.35.0
  replicas: 2
  gpus: 1 # For each replica, which is split over them.
  startupSeconds: 1800 # For the download and the load.
  drainSeconds: 120 # How long a replica that is stopping goes on with its streams. The rest move.
  maxUnavailable: 1 # In an update, and as the disruption budget.
  cache: {} # A volume for downloads, as in {persistentVolumeClaim: {claimName: …}}. Else the pod's.
  env: []
  resources: {}
  user: {runAsUser: 2000, runAsGroup: 0, fsGroup: 0, fsGroupChangePolicy: OnRootMismatch}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
