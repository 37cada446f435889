"""The JSON Schema and the shell completion."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
import yaml
from jsonschema import Draft7Validator

import toy
from support import PROJECT, TPU_BENCH, shared
from tpu_bench.tree import keys


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(subprocess.run([*TPU_BENCH, "schema"], capture_output=True, check=True).stdout)
    Draft7Validator.check_schema(schema)
    return Draft7Validator(schema)


def test_the_schema_describes_every_key_and_takes_our_configs_and_the_manuals(validator):
    assert all(validator.schema["properties"][name]["description"] for name in keys.KEYS)
    texts = [file.read_text() for file in (PROJECT / "config.yaml", *PROJECT.glob("cases/**/*config.yaml"))]
    for page in (PROJECT / "README.md", *PROJECT.glob("docs/*.md")):
        texts += re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)
    assert len(texts) > 20
    for text in texts:
        validator.validate(yaml.safe_load(text))


@pytest.mark.reference
def test_the_schema_takes_a_real_tpu_perf_zoo(validator):
    files = list(shared("compat").glob("**/*config.yaml"))
    assert len(files) > 50
    for file in files:
        validator.validate(yaml.safe_load(file.read_text()))


@pytest.mark.parametrize(
    "mistake",
    [
        "precisions: [FP23]",
        "BM1684X: {+precisions: [FP23]}",
        "retries: many",
        "input: {preprocess: image, source: x, corp: 3}",
        "expect: [{metric: time, at_mots: 3}]",
        "commands: {run: [{command: x, metrics: {time: {regexp: x}}}]}",
        "load_options: {concurency: 3}",
        "onnx: {url: 'https://example.com/m.onnx'}",
    ],
)
def test_the_schema_finds_a_mistake(validator, mistake):
    assert not validator.is_valid(yaml.safe_load(mistake))


def test_bash_completes_commands_flags_and_models(zoo):
    def completed(line):
        script = f"""eval "$(tpu-bench completion bash)"; COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            COMP_LINE='{line}'; COMP_POINT=${{#COMP_LINE}}
            $(complete -p tpu-bench | sed 's/.*-F \\([^ ]*\\).*/\\1/'); echo "${{COMPREPLY[@]}}\""""
        env = {**zoo.env, "PATH": f"{os.path.dirname(sys.executable)}:{zoo.env['PATH']}"}
        return subprocess.run(
            ["bash", "-c", script], cwd=zoo.root, env=env, capture_output=True, text=True
        ).stdout.split()

    if not shutil.which("bash"):
        pytest.skip("needs bash")
    for name in ("alpha", "beta"):
        toy.add_case(zoo, name)
    assert completed("tpu-bench pr") == ["precision"]
    assert completed("tpu-bench run --base") == ["--baseline"]
    assert completed("tpu-bench run al") == ["alpha"]


def test_a_flag_is_the_same_with_hyphens_and_with_underscores(zoo):
    for name in ("a_b", "c"):
        toy.add_case(zoo, name)
    assert zoo.names("--model_name=a_b") == zoo.names("--model-name", "a_b", "--ignore_missing") == ["a_b"]
    assert "name a run before the flags" in zoo.error("report", "--json", "latest")
