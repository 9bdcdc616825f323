import re

import pytest

from modelyard.config import read_config
from modelyard.request.errors import ConfigError
from tests.parts.programs import ROOT

CLEAN = """\
keys:
  - name: ops
    key: secret
models:
  chat:
    adapter: llama.cpp
    url: http://127.0.0.1:8081
"""


@pytest.fixture
def read(tmp_path):
    def read(text):
        path = tmp_path / "yard.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_config(path)

    return read


@pytest.mark.parametrize(
    "text",
    [
        b"\xef\xbb\xbf" + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        "---\n# the yard\n" + CLEAN.replace("\n", "  # note\n\n"),
        CLEAN.replace(":8081", ":8081/"),
        CLEAN.replace("http://127.0.0.1:8081", "[http://127.0.0.1:8081]"),
        CLEAN.replace("secret", "${YARD_KEY}"),
        CLEAN.replace("secret", "${YARD_UNSET:-secret}"),
        "version: 1\nserver:\n  # port: 9000\n" + CLEAN + "    aliases:\n    defaults:\n",
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, monkeypatch, text):
    monkeypatch.setenv("YARD_KEY", "secret")
    assert read(text) == read(CLEAN)


@pytest.mark.parametrize("name", ["3.10", "007", "no", "2024-05-13", "1e3", "12:30", "qwen3:8b"])
def test_a_name_stays_as_written_whatever_yaml_takes_it_for(read, name):
    text = CLEAN.replace("chat", name).replace("secret", f"{name}\n    models: [{name}]")
    config = read(text)
    assert list(config.models) == [name]
    assert (config.keys[0].key.get_secret_value(), config.keys[0].models) == (name, (name,))


def test_a_variable_is_text_and_never_yaml(read, monkeypatch):
    monkeypatch.setenv("YARD_KEY", "a: b # ${c}")
    monkeypatch.setenv("YARD_PORT", "9000")
    config = read("server:\n  port: ${YARD_PORT}\n" + CLEAN.replace("secret", "${YARD_KEY}$${X}"))
    assert (config.server.port, config.keys[0].key.get_secret_value()) == (9000, "a: b # ${c}${X}")


def test_units_merges_and_paths_beside_the_file(read, tmp_path):
    (tmp_path / "weights").mkdir()
    (tmp_path / "chat.jinja").write_text("\ufeff{{ messages }}")
    config = read("""
        server: {memory_budget: 1.5 GiB}
        models:
          a: &local {adapter: transformers, model: weights, ttl: 5m, template: chat.jinja}
          b: {<<: *local, ttl: 90, aliases: other}
        """)
    a, b = config.models.values()
    assert (config.server.memory_budget, a.ttl, b.ttl) == (3 * 2**29, 300, 90)
    assert (b.settings.model, b.template) == (str(tmp_path / "weights"), "{{ messages }}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "yard.yaml: models: this is required"),
        ("- a", "yard.yaml: this should be an object"),
        (CLEAN + "    aliasses: [a]", ":8: models.chat.aliasses: .*did you mean 'aliases'"),
        (CLEAN + "    api-key: a", ":8: models.chat.api-key: .*did you mean 'api_key'"),
        (CLEAN + "    temperature: 1", ":8: models.chat.temperature: .*belongs under defaults"),
        (CLEAN + "port: 1", ":8: port: .*belongs under server"),
        (CLEAN + "    defaults: {top_p: 7}", ":8: models.chat.defaults.top_p: .*equal to 1"),
        (CLEAN + "    url: http://b", ":8: models.chat.url: this is already set on line 7"),
        (CLEAN + "    fallbacks: [chta]", ":8: models.chat.fallbacks: .*did you mean 'chat'"),
        (CLEAN + "    fallbacks: [chat]", ":8: .*can't fall back to itself"),
        (CLEAN + "    tool_format: hermez", ":8: .*did you mean 'hermes'"),
        (CLEAN + "    template: absent.jinja", ":8: models.chat.template: .*No such file"),
        (CLEAN + "    ttl: 5m", ":5: models.chat: ttl and memory are only for"),
        (CLEAN + "  b: {adapter: mlx, model: m, aliases: chat}", ":8: .*already means"),
        (CLEAN + "  b:", ":8: models.b: this should be an object"),
        (CLEAN + "\tb: 1", ":8: .*indent with spaces"),
        (CLEAN.replace("name: ", "name:\xa0"), ":2: a non-breaking space follows"),
        (CLEAN.replace("models:", "models:\xa0"), ":4: a non-breaking space follows"),
        (CLEAN + "    aliases: [${A}]", ":8: .*put quotes around"),
        (CLEAN + "loop: &a [*a]", ":8: .*levels deep"),
        (CLEAN.replace("llama.cpp", "llamacpp"), ":5: models.chat: .*did you mean 'llama.cpp'"),
        (CLEAN.replace("http://", ""), ":7: models.chat.url: a URL starts with http://"),
        (CLEAN.replace("secret", "${YARD_UNSET}"), r":3: keys\[0\].key: .*YARD_UNSET is not set"),
        (CLEAN.replace("secret", "$YARD_KEY"), r":3: .*write the variable as \$\{YARD_KEY\}"),
        (CLEAN + "    silence: 2 minutes", ":8: models.chat.silence: .*as in 500ms, 5m"),
        (CLEAN.replace("url", "base_url"), ":7: models.chat.base_url: .*did you mean 'url'"),
        (CLEAN + "    isolated: true", ":8: models.chat.isolated: .*unknown here; choose from"),
        (CLEAN + "    API_KEY: a", ":8: .*did you mean 'api_key'"),
        (CLEAN + "    context: 9", ":8: .*did you mean 'context_length'"),
        (CLEAN + "    fallbacks: [cheap]", ":8: .*no model is named 'cheap'; choose from chat"),
        (CLEAN.replace("secret", "''"), r":2: keys\[0\]: the key is empty"),
        (CLEAN.replace("secret", "secret\n    models:"), r":2: keys\[0\]: models is empty"),
        (CLEAN.replace("secret", "secret\n  - {name: b, key: secret}"), ":4: .*same secret"),
        (
            CLEAN.replace("secret", "secret\n  - {name: b, key: x}" + "\n  - {name: b, key: y}"),
            ":5: .*same name",
        ),
        (CLEAN.replace("secret", "'secret"), "yard.yaml:8: .*quoted scalar"),
        (CLEAN.replace("ops", "é").encode("latin-1"), "save the file as UTF-8"),
    ],
)
def test_a_mistake_names_its_line_its_field_and_a_fix(read, text, message):
    with pytest.raises(ConfigError, match=message) as raised:
        read(text)
    assert "secret" not in raised.value.message.replace("same secret", "")


@pytest.mark.parametrize("path", sorted((ROOT / "config").glob("*.yaml")), ids=lambda p: p.name)
def test_the_examples_load(path, monkeypatch):
    for variable in re.findall(r"\$\{(\w+)\}", path.read_text()):
        monkeypatch.setenv(variable, f"value-of-{variable}")
    assert read_config(path).models
