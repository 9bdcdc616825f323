"""The Helm chart, linted and rendered; and in the slow tests, installed."""

import re
import sys
import tomllib

import pytest
import yaml

from modelyard.cli.arguments import parse
from modelyard.cli.overrides import configure
from tests.agents.namespace import run_inside
from tests.deploy.chart import CHART, EVERYTHING, IMAGE, LEAST, MODEL, helm, render
from tests.parts.config_map import project
from tests.parts.examples import blocks
from tests.parts.programs import ROOT, program

pytestmark = pytest.mark.real

GATEWAY, POOL = "yard-modelyard", "yard-modelyard-vllm"
SECRETS = {"database-url": "postgresql://yard:p@db/yard", "redis-url": "redis://valkey"}


@pytest.fixture(scope="module")
def objects():
    return render(EVERYTHING)


@pytest.fixture
def config_of(tmp_path, monkeypatch):
    """The config that a gateway has, from its container's arguments, variables and volume."""

    def read(objects, name=GATEWAY):
        project(tmp_path, objects["ConfigMap", name]["data"])
        [container] = pod(objects, name)["spec"]["containers"]
        for variable in container["env"]:
            key = variable["valueFrom"]["secretKeyRef"]["key"]
            monkeypatch.setenv(variable["name"], SECRETS.get(key, f"the {key}"))
        words = [word.replace("/etc/modelyard", str(tmp_path)) for word in container["args"]]
        return configure(parse(words))

    return read


def pod(objects, name):
    return objects["Deployment", name]["spec"]["template"]


@pytest.mark.parametrize("values", [LEAST, EVERYTHING], ids=["least", "everything"])
def test_it_passes_lint(values):
    result = helm("lint", "--strict", CHART, values=values)
    assert result.returncode == 0, result.stdout


def test_the_default_image_is_this_releases():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


def test_by_default_it_needs_no_operator_and_no_gpu():
    kinds = {"ConfigMap", "Deployment", "Service", "PodDisruptionBudget"}
    assert render(LEAST).keys() == {(kind, GATEWAY) for kind in kinds}


def test_the_gateway_takes_its_secrets_from_secrets(objects, config_of):
    config = config_of(objects)
    assert config.server.database.get_secret_value() == SECRETS["database-url"]
    assert config.server.redis.get_secret_value() == SECRETS["redis-url"]
    keys = [(key.key.get_secret_value(), key.admin, key.metrics, key.models) for key in config.keys]
    assert keys == [("the admin-key", True, False, None), ("the metrics-key", False, True, ())]


def test_the_pool_is_a_model_behind_its_headless_service(config_of):
    own = {"config": {"models": {"chat": {"aliases": ["default"]}}}}
    objects = render(EVERYTHING | own)
    model, service = config_of(objects).models["chat"], objects["Service", POOL]["spec"]
    assert (model.adapter, model.aliases, service["clusterIP"]) == ("vllm", ("default",), "None")
    assert model.settings.url == (f"dns+http://{POOL}.models.svc:{service['ports'][0]['port']}",)
    [container] = pod(objects, POOL)["spec"]["containers"]
    assert "--tensor-parallel-size=2" in container["args"]
    assert container["resources"]["limits"] == {"nvidia.com/gpu": 2}


def test_a_pod_is_not_killed_while_it_drains(objects, config_of):
    server, gateway = config_of(objects).server, pod(objects, GATEWAY)["spec"]
    assert server.drain_delay > 0
    assert gateway["terminationGracePeriodSeconds"] >= server.drain_delay + server.grace + 10
    engine = pod(objects, POOL)["spec"]
    sleep = engine["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert engine["terminationGracePeriodSeconds"] > sleep


@pytest.mark.parametrize("kind", ["Deployment", "Service", "PodDisruptionBudget"])
@pytest.mark.parametrize("name", [GATEWAY, POOL])
def test_each_selector_finds_its_own_pods_alone(objects, kind, name):
    selector = objects[kind, name]["spec"]["selector"]
    wanted = selector.get("matchLabels", selector).items()
    labels = {each: pod(objects, each)["metadata"]["labels"] for each in (GATEWAY, POOL)}
    assert [each for each in labels if wanted <= labels[each].items()] == [name]


def test_the_gateway_runs_as_the_images_user_on_a_read_only_root(objects):
    spec = pod(objects, GATEWAY)["spec"]
    user = "{runAsUser}:{runAsGroup}".format(**spec["securityContext"])
    assert f"USER {user}" in (ROOT / "docker/Dockerfile").read_text()
    assert spec["containers"][0]["securityContext"]["readOnlyRootFilesystem"] is True


def test_the_alerts_are_the_compose_stacks_and_find_the_gateways(objects):
    source, rule = ROOT / "docker/prometheus/alerts.yml", objects["PrometheusRule", GATEWAY]
    assert rule["spec"] == yaml.safe_load(source.read_text())
    assert rule["metadata"]["labels"]["release"] == "prometheus"
    monitor = objects["ServiceMonitor", GATEWAY]["spec"]
    service = objects["Service", GATEWAY]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    [endpoint] = monitor["endpoints"]
    assert endpoint["port"] == service["spec"]["ports"][0]["name"]
    assert f'job="{endpoint["relabelings"][0]["replacement"]}"' in source.read_text()


def test_a_new_template_changes_the_watched_file_and_restarts_no_pod(config_of):
    def with_template(text):
        config = {"models": {"small": MODEL | {"template": "chat.jinja"}}}
        return render(IMAGE | {"config": config, "files": {"chat.jinja": text}})

    text = "  {{ messages[-1].content }}: 'é' <|end|>\n\n"
    old, new = with_template("{{ messages }}"), with_template(text)
    assert config_of(new).models["small"].template == text
    watched = [each["ConfigMap", GATEWAY]["data"]["modelyard.yaml"] for each in (old, new)]
    assert watched[0] != watched[1]
    assert pod(old, GATEWAY) == pod(new, GATEWAY)


def test_large_numbers_and_odd_names_arrive_as_written(config_of):
    key = {"name": "no", "sha256": "0" * 64, "limits": {"tokens_per_day": 10**9}}
    config = {"keys": [key], "models": {"3.10": MODEL}}
    vllm = EVERYTHING["vllm"] | {"args": ["--max-model-len", 1_000_000]}
    objects = render(IMAGE | {"config": config, "vllm": vllm}, release="r" * 53)
    [name] = [name for kind, name in objects if kind == "ConfigMap"]
    read = config_of(objects, name)
    assert (read.keys[-1].name, read.keys[-1].limits.tokens_per_day) == ("no", 10**9)
    assert "3.10" in read.models
    assert pod(objects, f"{name}-vllm")["spec"]["containers"][0]["args"][-1] == "1000000"
    assert max(len(name) for _, name in objects) <= 63


@pytest.mark.parametrize(
    ("values", "why"),
    [
        ({"config": LEAST["config"]}, "Set image.repository"),
        (IMAGE, "There is no model"),
        (IMAGE | {"vllm": {"enabled": True}}, "Set vllm.model"),
        (LEAST | {"gateway": {"replica": 2}}, "replica"),
        (IMAGE | {"config": {"server": {"database": "postgresql://"}}}, "Use secrets.database"),
        (IMAGE | {"config": {"keys": [{"name": "app", "key": "sk-1"}]}}, "app would be in a Conf"),
        (EVERYTHING | {"secrets": {"metricsKey": {"name": ""}}}, "needs secrets.metricsKey"),
    ],
)
def test_a_mistake_in_the_values_is_named(values, why):
    result = helm("template", CHART, values=values)
    assert (result.returncode, why in result.stderr) == (1, True), result.stderr


def test_the_manuals_values_give_a_valid_config(config_of):
    examples = [
        text for text in blocks("yaml").values() if re.search("^(image|secrets):", text, re.M)
    ]
    assert len(examples) == 2
    for example in examples:
        assert config_of(render(IMAGE | yaml.safe_load(example))).models


@pytest.mark.slow
def test_in_a_real_api_server():
    for name in ("helm", "etcd", "kube-apiserver", "kube-controller-manager"):
        program(name)
    run_inside([sys.executable, "-m", "pytest", "-q", "tests/deploy/installed.py"], timeout=600)
