"""Downloads, from a server of the tests' own, and the elemental energies that come from one."""

import gzip
import hashlib
import http.server
import json
import os
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from helpers import free_port
from pymatgen.entries.computed_entries import ComputedEntry

import screen
from featurize import InputError, parse_formulas
from featurize.crystals.elements import NUMBERS
from screen import downloads
from screen.energies.references import elemental_energies

CONTENT = gzip.compress(b"formula,formation_energy_per_atom\nCaO,-3.3\nH2O,-1.3\n")
WHOLE = (200, CONTENT, len(CONTENT))
FAILURES = {
    "answered 202": (202, b"", 0),
    "answered 403": (403, b"no", 2),
    "answered 503": (503, b"", 0),
    "checksum": (200, b"<html>", 6),
    "connection failed": (200, CONTENT[:9], len(CONTENT)),
}
BY_HAND = "Fetch https://api.figshare.com/v2/file/download/52080797 by hand.*screen download mp-hull --from FILE"
PUBLISHED = {"nequix-oam": "nequix-oam-1.nqx", "mp-elements": "2023-02-07-mp-elemental-reference-entries.json.gz"}


class Scripted(http.server.BaseHTTPRequestHandler):
    """Gives the server's `answers` in turn, and the last one for ever."""

    def do_GET(self):
        answers, asked = self.server.answers, self.server.asked
        status, body, length = answers[min(len(asked), len(answers) - 1)]
        asked.append(self.path)
        self.send_response(status)
        self.send_header("Content-Length", str(length))
        self.send_header("Location", "/moved")
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """Stands in for every publisher, with an empty cache and with CONTENT as the true `mp-hull`."""
    listed = replace(downloads.DOWNLOADS["mp-hull"], checksum=f"md5:{hashlib.md5(CONTENT).hexdigest()}")
    monkeypatch.setitem(downloads.DOWNLOADS, "mp-hull", listed)
    monkeypatch.setattr(downloads, "cache_folder", lambda: tmp_path / "cache")
    monkeypatch.setattr(downloads, "_SECONDS_BEFORE_RETRIES", (0, 0, 0))
    with http.server.HTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.answers, server.asked = [WHOLE], []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("IRNET_SCREEN_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()


def test_a_file_is_fetched_once_and_serves_as_a_hull(server):
    server.answers = [(302, b"", 0), WHOLE]
    assert screen.download("mp-hull").read_bytes() == CONTENT
    assert screen.load_hull("mp-hull").energy(parse_formulas(pl.Series(["CaO"]))) == pytest.approx(-3.3)
    assert server.asked == ["/52080797", "/moved"]


@pytest.mark.parametrize("cause", FAILURES)
def test_a_failure_is_retried_and_then_says_what_to_do(cause, server, tmp_path):
    server.answers = [FAILURES[cause]] * 6 + [WHOLE]
    with pytest.raises(InputError, match=f"{cause}.*{BY_HAND}"):
        screen.download("mp-hull")
    assert len(server.asked) == 4
    assert not list((tmp_path / "cache" / "data").iterdir())
    assert screen.download("mp-hull").read_bytes() == CONTENT


def test_a_missing_file_is_asked_for_once(server):
    server.answers = [(404, b"", 0)]
    with pytest.raises(InputError, match=r"404.*screen download nequix-oam --from FILE"):
        screen.download("nequix-oam")
    assert server.asked == ["/nequix-oam-1.nqx"]


def test_no_server_and_no_place_to_write_say_what_to_do(monkeypatch, tmp_path):
    monkeypatch.setenv("IRNET_SCREEN_MIRROR", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(InputError, match=f"refused.*{BY_HAND}"):
        screen.download("mp-hull")
    (tmp_path / "cache" / "data").rmdir()
    (tmp_path / "cache" / "data").touch()
    with pytest.raises(InputError, match=f"cannot write.*{BY_HAND}"):
        screen.download("mp-hull")


def test_a_damaged_copy_is_replaced_or_refused(server):
    server.answers = [WHOLE, WHOLE, FAILURES["answered 403"]]
    half_zeroed = CONTENT[:30].ljust(len(CONTENT), b"\0")
    path = screen.download("mp-hull")
    path.write_bytes(half_zeroed)
    assert screen.download("mp-hull").read_bytes() == CONTENT
    path.write_bytes(half_zeroed)
    with pytest.raises(InputError, match=BY_HAND):
        screen.download("mp-hull")


def test_a_copy_fetched_by_hand_is_checked_and_kept(server, tmp_path):
    (tmp_path / "right").write_bytes(CONTENT)
    (tmp_path / "unpacked").write_bytes(gzip.decompress(CONTENT))
    path = screen.download("mp-hull", from_file=str(tmp_path / "right"))
    for name, cause in {"unpacked": "checksum", "absent": "not a file", "cache": "not a file"}.items():
        with pytest.raises(InputError, match=f"from_file=.*{name}.*{cause}.*{BY_HAND}"):
            screen.download("mp-hull", from_file=tmp_path / name)
    assert screen.download("mp-hull", from_file=path) == screen.download("mp-hull") == path
    assert path.read_bytes() == (tmp_path / "right").read_bytes() == CONTENT
    assert not server.asked


def test_an_unknown_name_gets_the_list():
    with pytest.raises(InputError, match=r"mp-elements.*nequix-oam"):
        screen.download("nequix")


def test_the_command_takes_the_published_weights_and_later_calls_are_light(data, command, server, tmp_path):
    cache = {"IRNET_SCREEN_CACHE": str(tmp_path / "cache")}
    given = data / "downloads" / PUBLISHED["nequix-oam"]
    printed = command("screen", "download", "nequix-oam", "--from", given, env=cache).stdout
    assert printed == f"{screen.download('nequix-oam')}\n"
    program = "import screen, sys; screen.download('nequix-oam'); assert not {'requests', 'polars'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], env=os.environ | cache, check=True)
    assert not server.asked


def test_elemental_energies_are_the_published_ones_moved_to_our_references(data):
    path = screen.download("mp-elements", from_file=data / "downloads" / PUBLISHED["mp-elements"])
    entries = json.loads(gzip.decompress(path.read_bytes()))
    energies = elemental_energies()
    moved = {"Br": -0.0839, "I": -0.0506, "Bi": -0.0495, "Eu": -0.0350, "C": 0.0019, "O": -0.0013}
    for symbol, entry in entries.items():
        expected = ComputedEntry.from_dict(entry).energy_per_atom + moved.get(symbol, 0)
        assert energies[NUMBERS[symbol]] == pytest.approx(expected, abs=1e-9)
    assert np.isfinite(energies).sum() == len(entries) == 89
