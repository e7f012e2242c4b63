"""Caches in other folders and behind URLs, and the trimming of a folder."""

import functools
import http.server
import os
import re
import shutil
import socket
from pathlib import Path

import pytest

from cubinet_build.compile import stores
from cubinet_build.files import write_atomically

from ..project import snapshot
from ..servers import closed_port, running, serving, wait_until

KEY, SECRET = "test-key", "test-secret"


@pytest.fixture
def s3(project, tmp_path):
    """rclone's S3 server, which checks signatures. Gives the folder of its bucket, `team`."""
    pytest.importorskip("s3fs")
    if not shutil.which("rclone"):
        pytest.skip("needs rclone 1.65 or newer, as an S3 server")
    bucket, log = tmp_path / "s3" / "team", tmp_path / "rclone.log"
    bucket.mkdir(parents=True)
    serve = ["rclone", "serve", "s3", bucket.parent, "--addr=127.0.0.1:0", "--config=/dev/null"]
    with running(
        [*serve, f"--auth-key={KEY},{SECRET}"], log, env={"PATH": os.environ["PATH"]}
    ) as server:

        def address():
            assert server.poll() is None, log.read_text()
            return re.search(r"http://127\.0\.0\.1:\d+", log.read_text())

        inherited = project.environment.items()
        project.environment = {k: v for k, v in inherited if not k.startswith(("AWS_", "FSSPEC_"))}
        project.environment |= {
            "AWS_ENDPOINT_URL": wait_until(address)[0],
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "HOME": str(tmp_path),
        }
        yield bucket


def test_s3_shares_what_was_compiled_and_mends_what_is_damaged(project, s3):
    shared = ["--cache", "s3://team/cubinet"]
    result = project.build(*shared)
    assert "2 compiled" in result.stdout
    assert "warning" not in result.stderr
    original = snapshot(project.catalog)

    damaged = min(s3.glob("cubinet/*/cubins/*"))
    sound = damaged.read_bytes()
    damaged.write_bytes(sound[::-1])
    before = snapshot(s3)
    assert "1 compiled, 1 cached" in project.build("--read-only-cache", shared[1]).stdout
    assert snapshot(s3) == before

    shutil.rmtree(project.catalog)
    assert "0 compiled" in project.build(*shared, "--cache", project.cache).stdout
    assert snapshot(project.catalog) == original
    assert damaged.read_bytes() == sound


def test_wrong_credentials_are_a_warning(project, s3):
    project.environment["AWS_SECRET_ACCESS_KEY"] = "wrong"
    result = project.build("--cache", "s3://team/cubinet", "--only", "width=1")
    assert result.stderr.count("warning: cannot write to the cache at s3://team/cubinet") == 1
    assert not snapshot(s3)


def test_a_plain_web_server_can_be_a_cache(built):
    pytest.importorskip("aiohttp")
    published = built.cache.rename(built.folder / "published")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=published)
    with serving(handler) as url:
        built.environment["CUBINET_READ_ONLY_CACHE"] = url
        assert "0 compiled" in built.build().stdout
    del built.environment["CUBINET_READ_ONLY_CACHE"]
    assert "0 compiled" in built.build().stdout  # from its copies here


class Bucket(http.server.SimpleHTTPRequestHandler):
    """Says 403 of an absent file, and of any request that lacks the signature."""

    signature = ""

    def parse_request(self):
        if not super().parse_request():
            return False
        self.file = Path(self.translate_path(self.path))
        is_signed = self.path.partition("?")[2] == self.signature
        if not (is_allowed := is_signed and (self.command == "PUT" or self.file.is_file())):
            self.send_error(403)
        return is_allowed

    def do_PUT(self):
        write_atomically(self.file, self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(201)
        self.end_headers()


def test_a_bucket_that_forbids_absent_files_is_not_given_up(built):
    pytest.importorskip("aiohttp")
    published = built.cache.rename(built.folder / "published")
    with serving(functools.partial(Bucket, directory=published)) as url:
        warnings = []
        store = stores.open_store(url, writable=False, warn=warnings.append)
        built.write("published/here", "content")
        assert [store.read(f"absent{n}") for n in range(20)] == [None] * 20
        assert store.read("here") == b"content"
        assert len(warnings) == 1
        assert "403" in warnings[0]
        built.edit("cubinet.toml", "[1, 2]", "[3, 1, 2]")
        assert "1 compiled, 2 cached" in built.build("--read-only-cache", url).stdout


def test_a_signed_url_keeps_its_query_after_each_name_and_out_of_the_log(project, monkeypatch):
    pytest.importorskip("aiohttp")
    monkeypatch.setattr(Bucket, "signature", "sv=1&sig=hush%2B%3D")
    with serving(functools.partial(Bucket, directory=project.folder)) as url:
        shared = ["--cache", f"{url}/team/?{Bucket.signature}"]
        first, second = project.build(*shared), project.build(*shared)
    assert "2 compiled" in first.stdout
    assert "0 compiled" in second.stdout
    assert "hush" not in first.stderr + second.stderr


def test_an_unreachable_cache_is_one_warning_without_its_password(built):
    pytest.importorskip("aiohttp")
    with closed_port() as address:
        result = built.build("--cache", f"http://me:hush@{address}/c", "--cache", built.cache)
    assert "0 compiled" in result.stdout
    assert result.stderr.count(f"warning: cannot reach the cache at http://{address}/c") == 1
    assert "hush" not in result.stderr


def test_a_silent_server_is_given_up_on(monkeypatch):
    pytest.importorskip("aiohttp")
    monkeypatch.setattr(stores, "_PATIENCE_SECONDS", 0.2)
    warnings = []
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        store = stores.open_store(url, writable=True, warn=warnings.append)
        assert store.read("entry") is None
        store.write("entry", b"")
    assert warnings == [f"warning: cannot reach the cache at {url}: it does not answer"]


def test_a_read_only_folder_that_is_not_mounted_is_a_warning(built):
    assert "cannot reach the cache in nfs" in built.build("--read-only-cache", "nfs").stderr
    assert not (built.folder / "nfs").exists()


def test_an_unknown_protocol_is_a_mistake(built):
    assert "s4" in built.build("--cache", "s4://team", status=2).stderr


def test_trimming_takes_the_least_recently_used_and_only_its_own(built, command):
    for path in snapshot(built.cache):
        os.utime(built.cache / path, (0, 0))
    built.build("--only", "width=2")
    used = [p for p in built.cache.rglob("*") if p.is_file() and p.stat().st_mtime]
    others = [built.write(f"cache/{file}", "mine") for file in ("notes", "v3/cubins/notes")]

    assert "2 cubins" in command(built, "cache").stdout
    size = sum(path.stat().st_size for path in used)
    assert "1 cubin," in command(built, f"cache --trim {size}B").stdout
    assert "0 compiled" in built.build("--only", "width=2").stdout
    assert "1 cubin," in command(built, "cache --trim '1.5 GiB'").stdout
    assert "0 cubins, 0.0 KiB" in command(built, "cache --trim 0").stdout
    assert all(path.exists() for path in others)
    assert "not a size" in command(built, "cache --trim=-1", status=2).stderr
    assert "not a folder" in command(built, "cache --cache s3://team", status=2).stderr
