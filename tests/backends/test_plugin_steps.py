"""A backend that was written for 0.1.0: its steps take keyword arguments, and it may reuse a built-in build."""

import pytest

import toy

PLUGIN = """
    import shutil
    from dataclasses import replace

    from tpu_bench.backends import Variant
    from tpu_bench.backends.in_process import InProcessBackend
    from tpu_bench.engine.step import call
    from tpu_bench.results.record import Metric, Record, save_records

    def build(prec, source, facts, calibration, artifact, session):
        assert (prec, calibration, session["open"][:9]) == ("FP32", None, "tpu_bench") and facts.endswith(".json")
        shutil.copy(source, artifact)

    def touch(args: "Unresolvable"):
        open(args, "w").close()

    def measure(blank, artifact, milliseconds, records):
        assert artifact.endswith(".onnx") and records.endswith(".json")
        row = replace(Record.from_json(blank), metrics={"time": Metric(milliseconds, "ms")}, repeats=[milliseconds])
        save_records(records, [row])

    class Old(InProcessBackend):
        packages = ("onnx",)

        def supports(self, plan, prec):
            return True

        def build(self, plan, model, precisions):
            variant, mark = Variant("FP32", plan.case.workdir / "FP32.onnx"), plan.case.workdir / "mark"
            self.add_build(plan, model, variant, plan.case.target.options["build"])
            plan.add_build("mark", call("old:touch", args=mark), outputs=[mark])
            return [variant]

        def session(self, plan):
            return {"open": "tpu_bench.backends.onnxruntime.session:Session"}

        def time(self, plan, model, variant, blank):
            import numpy

            arguments = {"blank": blank.to_json(), "artifact": variant.artifact, "milliseconds": numpy.float64(2.5)}
            plan.add_programs_timing("run", blank, "old:measure", arguments, ["artifact"], inputs=[variant.artifact])

    BACKEND = Old()
"""


@pytest.mark.thorough
@pytest.mark.parametrize("build", ["old:build", "tpu_bench.backends.onnxruntime.build:build"])
def test_a_plugins_steps_get_keyword_arguments(zoo, build):
    zoo.write(".site/old.py", PLUGIN)
    zoo.write(".site/old-1.dist-info/METADATA", "Name: old\nVersion: 1\n")
    zoo.write(".site/old-1.dist-info/entry_points.txt", "[tpu_bench.backend]\nold = old:BACKEND\n")
    zoo.env["PYTHONPATH"] = str(zoo.root / ".site")
    zoo.case(".", default_target="chip", targets={"chip": {"backend": "old", "options": {"build": build}}})
    toy.add_case(zoo)
    zoo.run("run")
    assert zoo.table()[0]["time(ms)"] == "2.500"
    assert zoo.ran("run") == ["run"]
