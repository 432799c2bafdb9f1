"""Fetching, always from a server on loopback that the test starts."""

import argparse
import errno
import hashlib
import io
import os
import socket
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from filelock import FileLock
from footage import pictures, save_video

from tstm.cli import data as command
from tstm.core.errors import UserError
from tstm.envs import download
from tstm.envs.download import get_dmcgb, published_digests

COLOURS, VIDEO = "color_easy.pt", "video_hard/video1.mp4"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path.removeprefix("/data/")
        asked = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.requests.append((name, asked))
        content, start = server.files.get(name), asked if server.ranges else 0
        if server.errors:
            self.send_response(server.errors.pop())
            if server.retry_after:
                self.send_header("Retry-After", server.retry_after)
            return self.end_headers()
        if content is None or start >= len(content):
            return self.send_error(404 if content is None else 416)
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        self.wfile.write(content[start:][: server.breaks_after])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    video = save_video(tmp_path / "v.mp4", pictures(20), movflags="faststart").read_bytes()
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {COLOURS: bytes(range(250)) * 10, VIDEO: video}
        server.requests, server.errors, server.ranges, server.breaks_after = [], [], True, None
        server.url = f"http://127.0.0.1:{server.server_port}/data"
        listing = {COLOURS: hashlib.sha256(server.files[COLOURS]).hexdigest(), VIDEO: None}
        monkeypatch.setattr(download, "published_digests", lambda: listing)
        monkeypatch.setattr(download, "DEFAULT_URL", server.url)
        server.retry_after, server.pauses = None, []
        clock = SimpleNamespace(sleep=server.pauses.append, time=lambda: 0)
        monkeypatch.setattr(download, "time", clock)
        monkeypatch.setenv("no_proxy", "*")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


def held(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_the_list_is_the_whole_benchmark():
    files = published_digests()
    assert len(files) == 112 and {"video_easy/video9.mp4", "video_hard/video99.mp4"} < set(files)
    assert sum(len(digest or "") == 64 for digest in files.values()) == 108
    assert all(digest for name, digest in files.items() if not name.endswith(".mp4"))


def test_second_run_fetches_only_what_is_damaged(server, folder, monkeypatch):
    monkeypatch.setenv("TSTM_DATA", str(folder))
    assert get_dmcgb()["fetched"] == 2 and held(folder) == server.files
    assert get_dmcgb()["fetched"] == 0 and len(server.requests) == 2
    for name, content in server.files.items():
        (folder / name).write_bytes(content[:-200])
        assert get_dmcgb()["fetched"] == 1 and held(folder) == server.files


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("length", [1000, 2500])
def test_partial_file_is_resumed(server, folder, ranges, length):
    server.ranges = ranges
    (folder / f".{COLOURS}.part").write_bytes(server.files[COLOURS][:length])
    get_dmcgb(folder)
    assert server.requests == [(COLOURS, length), (VIDEO, 0)] and held(folder) == server.files


@pytest.mark.parametrize("length", [1000, 9000])
def test_wrong_partial_file_is_started_afresh(server, folder, length):
    (folder / f".{COLOURS}.part").write_bytes(bytes(length))
    get_dmcgb(folder)
    assert held(folder) == server.files


def test_broken_connections_and_a_busy_server_are_retried(server, folder):
    server.breaks_after, server.errors = 600, [503, 429]
    get_dmcgb(folder)
    assert held(folder) == server.files and (COLOURS, 2400) in server.requests


@pytest.mark.parametrize("retry_after", ["120", "Thu, 01 Jan 1970 00:02:00 GMT"])
@pytest.mark.parametrize("code", [403, 429, 503])
def test_a_server_is_left_alone_for_as_long_as_it_asks(server, folder, code, retry_after):
    server.errors, server.retry_after = [code] * 4, retry_after
    get_dmcgb(folder)
    assert server.pauses == [120] * 4 and held(folder) == server.files


@pytest.mark.parametrize(
    ("retry_after", "when", "waited"),
    [(None, "later", 240), ("soon", "later", 240), ("3600", "in 60 minutes", 0)],
)
def test_a_lasting_limit_is_not_blamed_on_the_connection(server, folder, retry_after, when, waited):
    server.errors, server.retry_after = [429] * 99, retry_after
    with pytest.raises(UserError, match=f"429.*limits the requests.*again {when}") as refusal:
        get_dmcgb(folder)
    assert "connection" not in str(refusal.value)
    assert sum(server.pauses) == waited and not held(folder)


def offer_archive(server, monkeypatch, files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content in {"../../other.py": b"", **files}.items():
            member = tarfile.TarInfo(f"benchmark-ff9c0aa/src/env/data/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    server.files["all.tar.gz"] = packed.getvalue()
    monkeypatch.setattr(download, "_ARCHIVES", {server.url: f"{server.url}/all.tar.gz"})
    monkeypatch.setattr(download, "_FEW", 1)


def test_one_request_brings_everything_and_one_more_mends_a_file(server, folder, monkeypatch):
    files = dict(server.files)
    offer_archive(server, monkeypatch, files)
    assert get_dmcgb(folder)["fetched"] == 2 and held(folder) == files
    (folder / VIDEO).unlink()
    assert get_dmcgb(folder)["fetched"] == 1 and held(folder) == files
    assert server.requests == [("all.tar.gz", 0), (VIDEO, 0)]


@pytest.mark.parametrize("fault", ["gone", "a page", "cut", "wrong file"])
def test_what_the_archive_does_not_give_comes_file_by_file(server, folder, monkeypatch, fault):
    files = dict(server.files)
    offer_archive(server, monkeypatch, files | ({VIDEO: b"?"} if fault == "wrong file" else {}))
    if fault == "cut":
        server.breaks_after = len(server.files["all.tar.gz"]) - 200
    elif fault != "wrong file":
        server.files["all.tar.gz"] = b"<html>Sign in</html>" if fault == "a page" else None
    assert get_dmcgb(folder)["fetched"] == 2 and held(folder) == files
    assert ((COLOURS, 0) in server.requests) == (fault in ("gone", "a page"))


def test_transfer_that_never_gets_further_stops_and_resumes_later(server, folder):
    server.breaks_after, server.ranges = 600, False
    with pytest.raises(UserError, match=r"broke off.*resume"):
        get_dmcgb(folder)
    assert list(held(folder)) == [f".{COLOURS}.part"]
    server.breaks_after, server.ranges = None, True
    get_dmcgb(folder)
    assert server.requests[-2] == (COLOURS, 600) and held(folder) == server.files


@pytest.mark.parametrize(("name", "cause"), [(COLOURS, "SHA-256"), (VIDEO, "decode")])
def test_wrong_content_never_gets_the_name(server, folder, name, cause):
    server.files[name] = server.files[name][:-200]
    with pytest.raises(UserError, match=f"{name}.*{cause}"):
        get_dmcgb(folder)
    assert set(held(folder)) <= {COLOURS} - {name}


def test_missing_file(server, folder):
    del server.files[VIDEO]
    with pytest.raises(UserError, match=r"video1\.mp4.*404"):
        get_dmcgb(folder)


def test_server_that_cannot_be_reached(server, folder):
    with socket.socket() as deaf, pytest.raises(UserError, match=r"Cannot fetch.*offline"):
        deaf.bind(("127.0.0.1", 0))  # ours, but not listening
        get_dmcgb(folder, f"http://127.0.0.1:{deaf.getsockname()[1]}")
    assert not held(folder)


def test_full_disk(server, folder, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(UserError, match="is full"):
        patch.setattr(os, "fsync", full)
        get_dmcgb(folder)
    assert not (folder / COLOURS).exists()
    get_dmcgb(folder)
    assert held(folder) == server.files


def test_mistakes_are_refused_before_any_request(server, folder):
    (folder / "file").touch()
    with pytest.raises(UserError, match="not a web address"):
        get_dmcgb(folder, "mirror")
    with pytest.raises(UserError, match="is a file"):
        get_dmcgb(folder / "file")
    with FileLock(folder / ".lock"), pytest.raises(UserError, match="Another process"):
        get_dmcgb(folder)
    assert not server.requests


def test_command(server, folder, capsys):
    parser = argparse.ArgumentParser()
    command.configure(parser)
    with pytest.raises(UserError, match="Did you mean 'dmcgb'"):
        command.run(parser.parse_args(["get", "dmc"]))
    command.run(parser.parse_args(["get", "DMCGB", "--to", str(folder), "--url", f"{server.url}/"]))
    assert held(folder) == server.files and "2 files verified" in capsys.readouterr().out
