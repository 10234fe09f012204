"""Public files by name, each checked against its checksum and kept in the cache folder."""

import hashlib
import logging
import os
import shutil
import time
from contextlib import AbstractContextManager
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

from featurize.errors import InputError, first_line
from featurize.options import option
from featurize.runtime.progress import progress_bar
from featurize.runtime.resources import cache_folder

log = logging.getLogger(__name__)
DEFAULT_POTENTIAL = "nequix-oam"

_SECONDS_BEFORE_RETRIES = (1, 2, 4)
_SECONDS_OF_SILENCE = 30
_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class Download:
    """Where a file is published, what it must hash to, and who made it."""

    address: str
    checksum: str  #: the algorithm, a colon and the digest
    file_name: str
    credit: str

    def matches(self, path: Path) -> bool:
        """Whether `path` is a readable, exact copy."""
        algorithm, digest = self.checksum.split(":")
        try:
            with path.open("rb") as file:
                return hashlib.file_digest(file, algorithm).hexdigest() == digest
        except OSError:
            return False


# figshare.com/files/ID is reported to answer programs with 403 or an empty 202, so we ask its API.
_FIGSHARE = "https://api.figshare.com/v2/file/download"
_MATERIALS_PROJECT = "the Materials Project (Jain et al. 2013, CC BY 4.0), through Matbench Discovery"
_WBM = "Wang, Botti and Marques (2021), through Matbench Discovery"

DOWNLOADS = {
    "mp-hull": Download(
        address=f"{_FIGSHARE}/52080797",
        checksum="md5:7eb0c49fc169ba92783f2f6d0d19d741",
        file_name="mp-hull.csv.gz",
        credit=_MATERIALS_PROJECT,
    ),
    "mp-structures": Download(
        address=f"{_FIGSHARE}/40344436",
        checksum="md5:76fc748db6b175bb80de4c276d27c235",
        file_name="mp-structures.json.gz",
        credit=_MATERIALS_PROJECT,
    ),
    "mp-elements": Download(
        address="https://github.com/janosh/matbench-discovery/raw/b2e98a0d8618f204168f82a155b8ad8d310ba0a3"
        "/data/mp/2023-02-07-mp-elemental-reference-entries.json.gz",
        checksum="sha256:9fd6ef848a91c88840a0d1709b5856d0edb4af22095237e59db52f2acd6bbf79",
        file_name="mp-elements.json.gz",
        credit=_MATERIALS_PROJECT,
    ),
    "wbm-structures": Download(
        address=f"{_FIGSHARE}/53161835",
        checksum="md5:b809f101dd42a745ec2baabe7eb16f11",
        file_name="wbm-structures.jsonl.gz",
        credit=_WBM,
    ),
    "wbm-truth": Download(
        address=f"{_FIGSHARE}/64706751",
        checksum="md5:1555268d3aa59d20262cb9d01ce0994b",
        file_name="wbm-truth.csv.gz",
        credit=_WBM,
    ),
    "nequix-oam": Download(
        address="https://github.com/atomicarchitects/nequix/raw/9c852a9c4cce69ae5e75bc5a2cf670be21ff8c28"
        "/models/nequix-oam-1.nqx",
        checksum="sha256:6a43475eaeb32a7a049f36c1306d78aa1e7a17e8af37aeda7901c8fec0ca845c",
        file_name="nequix-oam.nqx",
        credit="Koker, Kotak and Smidt (arXiv 2508.16067 and 2601.07742, MIT licence)",
    ),
}


class _Temporary(Exception):
    """A failure that another try may not meet."""


def download(name: str, *, from_file: str | Path | None = None) -> Path:
    """The path of a public file in the cache folder. It is fetched unless a sound copy is there.

    Args:
        name: `mp-hull`, `mp-structures`, `mp-elements`, `wbm-structures`, `wbm-truth` or `nequix-oam`.
        from_file: A copy that you fetched by hand. It is checked and put in the cache, without the network.
    """
    if name not in DOWNLOADS:
        raise InputError(f"{name}: nothing to download by that name; there are {', '.join(DOWNLOADS)}")
    wanted = DOWNLOADS[name]
    path = cache_folder() / "data" / wanted.file_name
    try:
        if from_file is not None:
            _adopt(wanted, Path(from_file), path)
        elif not wanted.matches(path):
            _fetch(wanted, path)
    except InputError as error:
        raise InputError(
            f"{name}: {error}. Fetch {wanted.address} by hand, then run `screen download {name} --from FILE`"
        ) from None
    return path


def _new_copy(path: Path) -> AbstractContextManager[Path]:
    from featurize.io.output import replacing, writing

    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    return replacing(path)


def _adopt(wanted: Download, given: Path, path: Path) -> None:
    named = option("from_file", str(given))
    if not os.access(given, os.R_OK) or not given.is_file():
        raise InputError(f"{named} is not a file that can be read")
    if not wanted.matches(given):
        raise InputError(
            f"{named} does not have the checksum {wanted.checksum}: it is cut short, unpacked or the wrong file"
        )
    with _new_copy(path) as temporary:
        shutil.copyfile(given, temporary)


def _fetch(wanted: Download, path: Path) -> None:
    url = wanted.address
    if mirror := os.environ.get("IRNET_SCREEN_MIRROR"):
        url = f"{mirror.rstrip('/')}/{url.rpartition('/')[2]}"
    if os.access(path, os.F_OK):
        log.warning("%s is damaged, and will be fetched again.", path)
    log.info("Downloading %s, by %s.", url, wanted.credit)
    for pause in (*_SECONDS_BEFORE_RETRIES, None):
        try:
            with _new_copy(path) as temporary:
                _receive(url, temporary)
                if not wanted.matches(temporary):
                    raise _Temporary(f"what it sent does not have the checksum {wanted.checksum}")
            return
        except _Temporary as cause:
            if pause is None:
                raise InputError(f"cannot fetch {url} ({cause})") from None
            log.info("That failed (%s). Trying again in %s s.", cause, pause)
            time.sleep(pause)


def _receive(url: str, path: Path) -> None:
    import requests

    try:
        with requests.get(url, stream=True, timeout=_SECONDS_OF_SILENCE) as response:
            answer = f"it answered {response.status_code} {response.reason}"
            if response.status_code in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
                raise InputError(f"cannot fetch {url} ({answer})")
            if response.status_code != HTTPStatus.OK:
                raise _Temporary(answer)
            with path.open("wb") as file, progress_bar("Downloading", None, "MB") as show:
                for block in response.iter_content(_BLOCK_BYTES):
                    file.write(block)
                    show(file.tell() / 1e6, "")
    except requests.Timeout:
        raise _Temporary(f"no answer in {_SECONDS_OF_SILENCE} s") from None
    except (requests.ConnectionError, requests.exceptions.ChunkedEncodingError) as error:
        raise _Temporary(f"the connection failed: {_root_cause(error)}") from None
    except requests.RequestException as error:
        raise InputError(f"cannot fetch {url} ({first_line(error)})") from None


def _root_cause(error: BaseException) -> str:
    """Such as "Connection refused", which requests wraps in three other errors."""
    while error.__context__ is not None and type(error).__module__.startswith(("requests", "urllib3")):
        error = error.__context__
    return first_line(error)
