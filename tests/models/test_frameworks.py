"""What must hold when a model is code, or a runtime could quietly do something else."""

import subprocess

import pytest

import toy_formats
from support import needs

# It takes no operator. The layout is that of LiteRT's TfLiteDelegate.
DELEGATE = """
static int prepare(void *context, void *delegate) { return 0; }
static void *delegate[8] = {0, prepare};
void *tflite_plugin_create_delegate(char **keys, char **values, unsigned long count, void *report) { return delegate; }
void tflite_plugin_destroy_delegate(void *delegate) {}
"""


@pytest.mark.thorough
def test_a_conversion_that_computes_something_else_fails(zoo):
    code = (
        "\nNet.forward = lambda self, x: self.corners(x.mean((2, 3))) * (1.01 if torch.compiler.is_exporting() else 1)"
    )
    toy_formats.add_case(zoo, "torch", code)
    assert "the output 'output' differs from PyTorch's by" in zoo.error("run", code=1)
    assert zoo.table()[0]["status"] == "skipped"


@pytest.mark.thorough
def test_a_branch_on_a_size_is_not_frozen_into_a_conversion_with_open_sizes(zoo):
    code = "\nNet.forward = lambda self, x: x.sum((2, 3)) * (2 if x.shape[2] > 40 else 1)"
    toy_formats.add_case(zoo, "torch", code, dynamic_axes=True)
    assert "at 1x3x41x41; leave out `dynamic_axes`" in zoo.error("check")


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("Net.forward = lambda self, x, sum=torch.zeros(1): x + sum.add_(x.sum())", "keeps state between calls"),
        ("Net.state_dict = lambda self: {'w': torch.full((2, 2), 5, dtype=torch.int8)}", "the model is INT8"),
    ],
)
def test_a_module_that_a_row_would_misstate_is_refused(zoo, code, message):
    toy_formats.add_case(zoo, "torch", code)
    assert message in zoo.error("check", "-t", "torch")


@pytest.mark.thorough
def test_a_module_that_writes_to_its_input_gets_the_same_in_every_round(zoo):
    code = (
        "def forward(self, x):\n    assert x.max() < 50\n    return x.add_(60) + torch.rand(1)\nNet.forward = forward"
    )
    toy_formats.add_case(zoo, "torch", code)
    zoo.run("run", "-t", "torch")
    assert "copies the inputs" in zoo.table()[0]["note"]


@pytest.mark.thorough
def test_a_file_that_the_function_reads_builds_again_and_is_not_taken_for_the_baselines(zoo):
    code = "\n(plain, example), sign = make(), float(open(__file__ + '.txt').read())"
    code += "\nmake = lambda: (lambda x: plain(x * sign), example)"
    toy_formats.add_case(zoo, "jax", code, runs_on="xla")
    zoo.write("toy/net.py.txt", "1")
    zoo.run("run", "--tag=old")
    zoo.write("toy/net.py.txt", "-1")
    (row,) = zoo.json("run", "--baseline=old", "--threshold=9999%")["records"]
    assert "net.py.txt has changed since this model was built" in row["opponent"]["problem"] and not row["against"]
    zoo.run("precision")
    assert zoo.table("topk")[0]["top1"] == "25.00%"


@pytest.mark.slow
def test_a_baseline_does_not_take_turns_once_its_code_finds_a_new_file(zoo):
    code = "\nimport os\nplain, example = make()"
    code += "\nmake = lambda: (lambda x: plain(jnp.tanh(x) if os.path.exists(__file__ + '.slow') else x), example)"
    toy_formats.add_case(zoo, "jax", code, runs_on="xla")
    zoo.run("run", "--tag=old")
    zoo.write("toy/net.py.slow", "")
    (row,) = zoo.json("run", "--baseline=old", "--threshold=9999%")["records"]
    assert "does other work than when it was built" in row["opponent"]["problem"] and not row["against"]
    zoo.run("run", "--tag=new")
    zoo.env["XLA_FLAGS"] = "--xla_cpu_enable_fast_min_max=false"
    assert zoo.json("run", "--baseline=new", "--threshold=9999%")["records"][0]["against"]


@pytest.mark.parametrize(
    ("form", "target", "env", "code", "message"),
    [
        ("jax", "{backend: xla, options: {device: tpu}}", [], "", "JAX finds no tpu device 0, and would use the CPU"),
        ("jax", "{backend: xla}", ["JAX_DISABLE_JIT=1"], "", "JAX_DISABLE_JIT"),
        ("torch", "{backend: torch, options: {device: cuda}}", [], "", "finds no cuda device"),
        ("torch", "{backend: torch-compile}", ["TORCH_COMPILE_DISABLE=1"], "", "compiled nothing"),
        (
            "torch",
            "{backend: torch}",
            [],
            "\nNet.forward = torch.autocast('cpu')(Net.forward)",
            "ran the model in BF16",
        ),
    ],
)
@pytest.mark.thorough
def test_a_quiet_change_of_device_compiler_or_precision_is_an_error(zoo, form, target, env, code, message):
    zoo.write("config.yaml", f"targets: {{mine: {target}}}")
    toy_formats.add_case(zoo, form, code, build_env=env)
    assert message in zoo.error("build", "-t", "mine", code=1)


@pytest.mark.thorough
def test_a_delegate_that_takes_nothing_is_an_error(zoo):
    needs("cc")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", zoo.root / "idle.so", zoo.write("idle.c", DELEGATE)], check=True)
    zoo.write("config.yaml", "targets: {npu: {backend: litert, options: {delegate: ./idle.so, speed: 3}}}")
    toy_formats.add_case(zoo, "tflite")
    assert "idle.so took no operator of this model" in zoo.error("build", "-t", "npu", code=1)


@pytest.mark.thorough
def test_init_takes_the_shapes_from_the_examples_and_check_names_the_line_that_fails(zoo):
    zoo.write("net.py", toy_formats.TORCH)
    zoo.run("init", "net.py")
    assert zoo.values("net")["shapes"] == [[1, 3, 16, 16]]
    error = zoo.error("check", "--set=shapes=[[1, 4, 16, 16]]")
    assert "net.py:10: RuntimeError" in error and "fed image [1, 4, 16, 16]" in error


@pytest.mark.thorough
def test_the_first_output_is_the_one_written_first_and_every_process_gets_the_builds_variables(zoo):
    code = "import os\nplain, example = make()"
    code += (
        "\nmake = lambda: (lambda x: plain(x * int(os.environ.get('SIGN', -1))) | {'a': -plain(x)['scores']}, example)"
    )
    toy_formats.add_case(zoo, "jax", code, build_env=["SIGN=1"])
    zoo.run("precision", "-t", "xla")
    assert zoo.table("topk")[0]["top1"] == "75.00%"


@pytest.mark.slow
def test_a_lazy_module_runs_and_a_failed_export_says_why(zoo):
    code = "Net.forward = lambda self, x: self.lazy(x) if x.sum() > 0 else -x"
    code += "\ndef make():\n    net = Net()\n    net.lazy = torch.nn.LazyLinear(4)"
    toy_formats.add_case(zoo, "torch", code + "\n    return net, torch.ones(1, 3, 16, 16)")
    zoo.run("run", "-t", "torch")
    assert "cannot convert it to ONNX: Could not guard on data-dependent" in zoo.error("check")


@pytest.mark.slow
def test_a_jax_function_is_converted_in_a_toolchain_of_its_own(zoo):
    toy_formats.add_case(zoo, "jax")
    assert "JAX gets a toolchain of its own" in zoo.run("precision", "-t", "xla,cpu,iree").stderr
    assert [row["top1"] for row in zoo.table("topk")] == ["75.00%"] * 3
