import asyncio
import hashlib
import json
import os
import re
import signal
import socket
import subprocess
import sys

import httpx
import pytest
import yaml

from modelyard.cli import main
from modelyard.cli.arguments import parse
from modelyard.cli.overrides import configure
from modelyard.config import read_config
from tests.parts import models, tiny
from tests.parts.fake_llama import FakeLlama
from tests.parts.gateway import HELLO, command, on, until, write_config
from tests.parts.programs import Service, free_port, program

TURNS = [
    {"role": "system", "content": "Be kind."},
    *HELLO,
    {"role": "assistant", "content": "Hi"},
    {"role": "user", "content": "Bye"},
]


async def run(*arguments):
    line = [sys.executable, "-m", "modelyard", *map(str, arguments)]
    return await asyncio.to_thread(
        subprocess.run, line, capture_output=True, text=True, timeout=300
    )


def test_keygen_prints_lines_for_the_config(capsys):
    assert main(["keygen"]) == main(["keygen"]) == 0
    lines = capsys.readouterr().out.splitlines()
    made = yaml.safe_load("\n".join(lines[:2]))
    assert hashlib.sha256(made["key"].encode()).hexdigest() == made["sha256"]
    assert lines[0] != lines[2]


@pytest.mark.parametrize("name", ["ann", "no", "3.10", "Zoë: #1", "${HOME}"])
def test_keygen_with_a_name_prints_yaml_to_paste(capsys, tmp_path, name):
    assert main(["keygen", name]) == 0
    printed, _, to_paste = capsys.readouterr().out.partition("\n\n")
    path = tmp_path / "yard.yaml"
    path.write_text(to_paste + "models: {a: {adapter: mlx, model: m}}", encoding="utf-8")
    (key,) = read_config(path).keys
    secret = yaml.safe_load(printed)["key"]
    assert (key.name, key.digest) == (name, hashlib.sha256(secret.encode()).digest())
    assert secret not in to_paste


def test_a_flag_wins_over_its_variable_and_that_over_the_file(tmp_path, monkeypatch):
    path = write_config(tmp_path / "yard.yaml", {"a": {"adapter": "mlx", "model": "m"}}, port=1)
    monkeypatch.setenv("MODELYARD_CONFIG", str(path))
    assert configure(parse(["serve"])).server.port == 1
    monkeypatch.setenv("MODELYARD_PORT", "2")
    assert configure(parse(["serve"])).server.port == 2
    assert configure(parse(["serve", "--port", "3"])).server.port == 3


def test_the_variables_that_kubernetes_sets_for_our_service_are_ignored(tmp_path):
    link = "tcp://127.0.0.1:8000"
    variables = {"MODELYARD_PORT": link, "MODELYARD_PORT_8000_TCP": link}
    variables |= {"MODELYARD_SERVICE_HOST": "127.0.0.1", "MODELYARD_SERVICE_PORT": "8000"}
    port, models = free_port(), {"a": {"adapter": "mlx", "model": "m"}}
    path = write_config(tmp_path / "yard.yaml", models, port=f"${{MODELYARD_PORT:-{port}}}")
    line = [sys.executable, "-m", "modelyard", "serve", "--config", path]
    with Service(line, port, env=os.environ | variables) as gateway:
        first = json.loads(gateway.log().splitlines()[0])
    assert (first["event"], first["variable"]) == ("variable ignored", "MODELYARD_PORT")


def test_the_flags_key_is_an_admin_unless_the_file_says_otherwise(tmp_path):
    keys = [{"name": "modest", "key": "known"}]
    path = write_config(tmp_path / "yard.yaml", {"a": {"adapter": "mlx", "model": "m"}}, keys=keys)
    for key, admins in (("known", [False]), ("new", [False, True])):
        config = configure(parse(["serve", "--config", str(path), "--api-key", key]))
        assert [key.admin for key in config.keys] == admins


@pytest.mark.real
async def test_check_prints_each_replica_and_fails_if_one_is_down(tmp_path):
    async with FakeLlama() as up, FakeLlama() as down:
        path = write_config(tmp_path / "yard.yaml", {"chat": on(up, down)})
        assert (await run("check", "--config", path)).returncode == 0
        await down.stop()
        result = await run("check", "--config", path)
    assert [line.split() for line in result.stdout.splitlines()[1:]] == [
        ["chat", "llama.cpp", up.url, "ok", "text", "4096", "2"],
        ["chat", "llama.cpp", down.url, "down", "-", "-", "-"],
    ]
    assert (result.returncode, down.url in result.stderr) == (1, True)


@pytest.mark.real
async def test_check_draws_no_progress_bar_into_a_pipe(tmp_path):
    model = {"adapter": "transformers", "model": str(tiny.folder())}
    result = await run("check", "--config", write_config(tmp_path / "yard.yaml", {"chat": model}))
    assert (result.returncode, "%|" in result.stderr) == (0, False)


@pytest.mark.real
@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["serve"], 2, "give a MODEL or --config"),
        (["serve", "yard.yaml"], 2, "goes after --config"),
        (["check", "--config", "absent.yaml"], 2, "absent.yaml: No such file"),
        (["serve", "org/model", "--host", "0.0.0.0"], 2, "without keys"),
        (["serve", "./absent-folder", "--port", "0"], 1, "absent-folder did not load"),
    ],
)
async def test_a_mistake_is_a_message_and_no_traceback(arguments, status, message):
    result = await run(*arguments)
    assert (result.returncode, message in result.stderr) == (status, True), result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.real
async def test_a_port_in_use_is_a_message():
    async with FakeLlama() as engine:
        result = await run("serve", "--llama-api", engine.url, "--port", engine.port)
    assert (result.returncode, "Try --host or --port" in result.stderr) == (2, True)


@pytest.mark.real
def test_the_old_proxys_port_is_the_default_with_its_flag():
    assert configure(parse(["serve", "--llama-api", "http://127.0.0.1:1"])).server.port == 8081


@pytest.mark.real
@pytest.mark.parametrize(
    ("flags", "prompt"),
    [
        ([], "<|im_start|>system\nBe kind.<|im_end|>\n<|im_start|>user\nHello<|im_end|>\n"),
        (
            ["--stop", "</s>"],
            "</s>ASSISTANT's RULE: Be kind.</s>USER: Hello</s>"
            "ASSISTANT: Hi</s>USER: Bye</s>ASSISTANT:",
        ),
        (
            [
                "--chat-prompt",
                "Chat.",
                "--user-name",
                "Q: ",
                "--ai-name",
                "A: ",
                "--stop",
                r"\n",
            ],
            "Chat.\nASSISTANT's RULE: Be kind.\nQ: Hello\nA: Hi\nQ: Bye\nA:",
        ),
    ],
)
async def test_the_old_proxys_flags_shape_the_prompt_for_any_model_name(flags, prompt):
    async with FakeLlama() as engine, httpx.AsyncClient() as http:
        gateway = command("--llama-api", engine.url, "--api-key", "k", *flags, ready="/ready")
        await asyncio.to_thread(gateway.start)
        try:
            for naming in ({"model": "gpt-3.5-turbo"}, {}):
                body = {"messages": TURNS, "tokenize": True, **naming}
                url, headers = f"{gateway.url}/chat/completions", {"Authorization": "Bearer k"}
                reply = (await http.post(url, json=body, headers=headers)).json()
                sent = engine.detokenize(reply["promptToken"])
                assert sent == engine.requests[-1]["prompt"]
                assert sent[: None if flags else len(prompt)] == prompt
                assert reply["truncated"] is False
        finally:
            gateway.kill()
    assert all(json.loads(line)["event"] for line in gateway.log().splitlines())


@pytest.mark.real
@pytest.mark.parametrize("source", [lambda: models.CHAT, models.folder, models.gguf])
async def test_serving_a_model_prints_a_curl_line_that_works(source):
    path = os.pathsep.join([os.path.dirname(program("llama-server")), os.environ["PATH"]])  # noqa: PTH120
    with command(source(), env=os.environ | {"PATH": path}) as gateway:
        await until(lambda: "\ncurl " in gateway.log(), patience=300)
        line = re.search("^curl .*", gateway.log(), re.M)[0]
        curl = await asyncio.create_subprocess_shell(line, stdout=subprocess.PIPE)
        reply = json.loads((await curl.communicate())[0])
    assert reply["choices"][0]["message"]["content"]


@pytest.mark.real
def test_ctrl_c_does_not_wait_for_a_download(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as hub:
        hub.settimeout(60)
        silent = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.getsockname()[1]}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_ETAG_TIMEOUT": "600",
        }
        gateway = command("owner/repository/model.gguf", env=os.environ | silent)
        with gateway, hub.accept()[0]:
            gateway.process.send_signal(signal.SIGINT)
            assert gateway.process.wait(60) == 0
