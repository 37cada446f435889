"""`--board`, against a real sshd on loopback. The board's `bmrt_test` and `sophon.sail` are stand-ins."""

import getpass
import os
import pwd
import shutil
import socket
import subprocess
import sys

import pytest

import bmrt
import toy
from support import is_alive, wait_for

BOARD_TOOLS = ("sh", "cat", "mv", "mkdir", "sha256sum", "awk", "grep", "sleep", "ps")

# Ends the nearest sshd above it, which serves this connection alone.
DROP_THE_CONNECTION = "p=$$; until ps -o comm= -p $p | grep -q sshd; do p=$(($(ps -o ppid= -p $p))); done; kill -9 $p"


@pytest.fixture
def board(zoo, tmp_path):
    """Yield the address of a board whose home is `tmp_path/board`, and which has no Python."""
    sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    if not sshd or not shutil.which("ssh"):
        pytest.skip("needs OpenSSH's server and client")
    if pwd.getpwuid(os.getuid()).pw_shell.endswith(("nologin", "false")):
        pytest.skip("needs an account that can log in")
    home = tmp_path / "board"
    (home / "bin").mkdir(parents=True)
    for tool in BOARD_TOOLS:
        (home / "bin" / tool).symlink_to(shutil.which(tool))
    (home / "bin/bmrt_test").write_text(bmrt.BMRT_TEST)
    (home / "bin/bmrt_test").chmod(0o755)
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (tmp_path / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {tmp_path}/host\nAuthorizedKeysFile {tmp_path}/user.pub\n"
        f"StrictModes no\nPasswordAuthentication no\nPidFile none\nSetEnv HOME={home}\n"
        f'ForceCommand cd {home} && PATH={home}/bin CALLS={zoo.root}/calls exec sh -c "$SSH_ORIGINAL_COMMAND"\n'
    )
    (tmp_path / "known_hosts").write_text(f"[127.0.0.1]:{port} {(tmp_path / 'host.pub').read_text()}")
    zoo.env["TPU_BENCH_SSH"] = f"ssh -F none -i {tmp_path}/user -o UserKnownHostsFile={tmp_path}/known_hosts"
    with subprocess.Popen(
        [sshd, "-D", "-e", "-f", tmp_path / "sshd_config"], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            assert "Server listening" in server.stderr.readline()
            yield f"{getpass.getuser()}@127.0.0.1:{port}"
        finally:
            server.terminate()


@pytest.mark.thorough
def test_a_board_gets_only_what_changed(zoo, board):
    def copied():
        zoo.run("run", "--mlir", "--board", board)
        log = (zoo.out / "m/run.1_FP32.log").read_text()
        assert "it's $HOME" in log
        return [line.split()[1] for line in log.splitlines() if line.startswith("copying")]

    zoo.case("m", deploy=bmrt.deploy("a"), time_rounds=2, run_env=["TEXT=it's $HOME"])
    zoo.write("output/m/a/compilation.bmodel", 'echo "$TEXT"')
    zoo.write("output/m/a/output_ref_data.dat", "good")
    assert copied() == ["compilation.bmodel", "output_ref_data.dat"]
    assert copied() == []
    zoo.write("output/m/a/compilation.bmodel", 'echo "$TEXT"; SECONDS_EACH=0.003')
    assert copied() == ["compilation.bmodel"]
    assert [(row["time(ms)"], row["cpu_usage"]) for row in zoo.table()] == [("3.000", "N/A")]
    assert "--context .cache/tpu-bench/" in bmrt.calls(zoo)[0]


@pytest.mark.thorough
def test_a_dropped_connection_or_a_time_limit_fails_that_step_only(zoo, board, tmp_path):
    zoo.case("m", deploy=[bmrt.deploy(stem) for stem in ("drop", "hang", "fine")], time_rounds=1, timeout=4)
    zoo.write("output/m/drop.bmodel", DROP_THE_CONNECTION)
    zoo.write("output/m/hang.bmodel", "echo $$ >hung; exec sleep 300")
    zoo.write("output/m/fine.bmodel", "")
    zoo.run("run", "--mlir", "--board", board, code=1)
    dropped, hung, fine = zoo.table()
    assert f"the connection to {board} was lost" in dropped["note"]
    assert (dropped["time(ms)"], hung["status"], fine["time(ms)"]) == ("N/A", "timeout", "2.000")
    wait_for(lambda: not is_alive((tmp_path / "board/hung").read_text()))


def test_a_board_that_refuses_us_is_named(zoo, board, tmp_path):
    zoo.case("m", deploy=bmrt.deploy("a"))
    zoo.write("output/m/a.bmodel", "")
    (tmp_path / "user.pub").write_text("")
    assert f"cannot reach {board}: " in zoo.error("run", "--mlir", "--board", board, code=1)
    assert "expected USER@HOST" in zoo.error("run", "--mlir", "--board=-oProxyCommand=x")


def test_precision_runs_on_the_boards_own_python(zoo, board, tmp_path):
    vendor = toy.add_tpu_perf_case(zoo)
    (tmp_path / "board/bin/python3").write_text(f'#!/bin/sh\nPYTHONPATH={vendor} exec {sys.executable} "$@"\n')
    (tmp_path / "board/bin/python3").chmod(0o755)
    zoo.run("precision", "--mlir", "--board", board)
    assert [(row["top1"], row["measurement"]) for row in zoo.table("topk")] == [("80.00%", "measured")]


@pytest.mark.thorough
def test_a_cluster_reaches_a_board_from_one_worker(zoo, board, farm):
    def measured_by(*flags):
        rows = zoo.json("run", "--mlir", *farm.flags, *flags)["records"]
        return {(row["metrics"]["time"]["value"], *row["machine"].values()) for row in rows}

    zoo.case("m", deploy=[bmrt.deploy(stem) for stem in "abc"], time_rounds=2)
    for stem in "abc":
        zoo.write(f"output/m/{stem}.bmodel", "")
    farm.scheduler()
    farm.worker("a")
    farm.worker("b")
    assert "no worker has a board (asked a, b)" in zoo.error("run", "--mlir", *farm.flags)
    assert measured_by("--board", board) == {(2, board, "a")}
    farm.worker("c", "--board", board)
    assert measured_by() == measured_by("--board", board) == {(2, board, "c")}
