import gzip
import hashlib
import http.server
import io
import threading
import time
import zipfile

import pytest

import toy


class Server(http.server.BaseHTTPRequestHandler):
    """Serves `content` at every path, after first playing the `faults`. It answers as the Hugging Face hub does too."""

    def do_HEAD(self, status=200):
        self.send_response(status)
        self.send_header("Content-Length", str(len(self.server.content)))
        self.send_header("ETag", f'"{hashlib.sha256(self.server.content).hexdigest()}"')
        self.send_header("X-Repo-Commit", "a" * 40)
        for name, value in self.server.headers.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        fault = self.server.faults.pop(0) if self.server.faults else None
        time.sleep(1 if fault == "slow" else 0)
        self.do_HEAD(fault if isinstance(fault, int) else 200)
        self.wfile.write(self.server.content[: 100 if fault == "cut" else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Server) as server:
        server.content = toy.save_model(tmp_path / "served.onnx").read_bytes()
        server.sha256 = hashlib.sha256(server.content).hexdigest()
        server.address = f"127.0.0.1:{server.server_port}"
        server.faults, server.requests, server.headers = [], [], {}
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.thorough
def test_a_download_is_retried_cached_for_the_user_and_verified(zoo, server, tmp_path):
    zoo.case("m", onnx={"url": f"http://{server.address}/m.onnx", "sha256": server.sha256})
    server.faults = [503, "cut"]
    zoo.run("build")
    zoo.run("build", "-o", "another")
    assert len(server.requests) == 3
    (cached,) = tmp_path.glob("cache/downloads/*/m.onnx")
    cached.write_bytes(b"damaged")
    zoo.run("build")
    assert cached.read_bytes() == server.content


@pytest.mark.thorough
def test_two_invocations_at_once_download_once(zoo, server):
    zoo.case("m", onnx={"url": f"http://{server.address}/m.onnx", "sha256": server.sha256})
    server.faults = ["slow"]
    other = zoo.start("build", "-o", "another")
    zoo.run("build")
    other.communicate()
    assert (other.returncode, len(server.requests)) == (0, 1)


@pytest.mark.thorough
def test_a_file_with_another_digest_is_never_kept(zoo, server, tmp_path):
    zoo.case("m", onnx={"url": f"http://{server.address}/m.onnx", "sha256": "f" * 64})
    assert f"its sha256 is {server.sha256}, but the config pins" in zoo.error("build", code=1)
    assert not list(tmp_path.glob("cache/**/*.onnx"))


def test_a_refusal_is_not_retried_and_shows_no_secret(zoo, server):
    zoo.case("m", onnx={"url": f"http://me:hunter2@{server.address}/m.onnx?sig=s3cret", "sha256": server.sha256})
    server.faults = [404]
    stderr = zoo.error("build", code=1)
    assert "404" in stderr
    assert server.requests == [("/m.onnx?sig=s3cret", "Basic bWU6aHVudGVyMg==")]
    everything = stderr + "".join(path.read_text() for path in zoo.out.rglob("*") if path.is_file())
    assert "hunter2" not in everything
    assert "s3cret" not in everything


def test_a_login_does_not_follow_a_redirect_to_another_host(zoo, server):
    zoo.case("m", onnx={"url": f"http://me:hunter2@{server.address}/m.onnx", "sha256": server.sha256})
    server.faults, server.headers = [302], {"Location": f"http://localhost:{server.server_port}/moved"}
    zoo.run("build")
    assert server.requests == [("/m.onnx", "Basic bWU6aHVudGVyMg=="), ("/moved", None)]


def test_a_file_that_is_served_as_gzip_is_not_unpacked(zoo, server, tmp_path):
    server.content, server.headers = gzip.compress(b"data"), {"Content-Encoding": "gzip"}
    source = {"url": f"http://{server.address}/a.gz", "sha256": hashlib.sha256(server.content).hexdigest()}
    zoo.case("m", downloads={"archive": source}, commands={"build": "cp $(archive) copy"})
    zoo.run("build")
    assert (zoo.out / "m/cpu/copy").read_bytes() == server.content


@pytest.mark.thorough
def test_a_hub_file_is_fetched_at_its_revision(zoo, server, tmp_path):
    zoo.env |= {"HF_ENDPOINT": f"http://{server.address}", "HF_HOME": str(tmp_path / "hub")}
    zoo.case("m", onnx={"hub": "org/net", "file": "onnx/model.onnx", "revision": "a" * 40, "sha256": server.sha256})
    zoo.run("build")
    assert f"/org/net/resolve/{'a' * 40}/onnx/model.onnx" in dict(server.requests)


def test_a_download_must_be_pinned(zoo):
    zoo.write("m/config.yaml", "name: m\nonnx:\n  url: https://example.com/m.onnx\n")
    assert "m/config.yaml:2: error: `onnx` needs `sha256`" in zoo.error("build")


@pytest.mark.thorough
def test_a_wheel_comes_through_the_users_index_and_is_read_as_a_zip(zoo):
    wheel = zoo.write("index/photos-1.0-py3-none-any.whl", b"")
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("photos-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: photos\nVersion: 1.0\n")
        archive.writestr("photos-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        for number, (corner, label) in enumerate([(2, 2), (5, 5), (6, 6), (0, 7)]):
            toy.picture(corner).save(picture := io.BytesIO(), "PNG")
            archive.writestr(f"photos/set_{number:02}_{label}.png", picture.getvalue())
    zoo.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheel.parent)}
    source = {"wheel": "photos==1.0", "sha256": hashlib.sha256(wheel.read_bytes()).hexdigest(), "members": "photos/*"}
    toy.add_case(zoo, input=toy.INPUT | {"source": source}, harness={"type": "topk"})
    zoo.run("precision")
    assert zoo.table("topk")[0]["top1"] == "75.00%"
