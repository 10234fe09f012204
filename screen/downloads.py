"""Public data sets by name, each checked against its checksum and kept in the cache folder."""

import logging
import os
from pathlib import Path
from typing import NamedTuple

from featurize.errors import InputError, first_line
from featurize.runtime.resources import cache_folder

log = logging.getLogger(__name__)


class Download(NamedTuple):
    """A file of Matbench Discovery's on figshare."""

    number: int
    md5: str
    file_name: str


DOWNLOADS = {
    "mp-hull": Download(52080797, "7eb0c49fc169ba92783f2f6d0d19d741", "mp-hull.csv.gz"),
    "mp-structures": Download(40344436, "76fc748db6b175bb80de4c276d27c235", "mp-structures.json.gz"),
    "wbm-structures": Download(53161835, "b809f101dd42a745ec2baabe7eb16f11", "wbm-structures.jsonl.gz"),
    "wbm-truth": Download(64706751, "1555268d3aa59d20262cb9d01ce0994b", "wbm-truth.csv.gz"),
}
_SERVER = "https://figshare.com/files"


def download(name: str) -> Path:
    """The path of a data set, fetched unless it is already here. `IRNET_SCREEN_MIRROR` names another server."""
    if name not in DOWNLOADS:
        raise InputError(f"{name}: nothing to download by that name; there are {', '.join(DOWNLOADS)}")
    import pooch

    number, md5, file_name = DOWNLOADS[name]
    url, path = (
        f"{os.environ.get('IRNET_SCREEN_MIRROR', _SERVER).rstrip('/')}/{number}",
        cache_folder() / "data" / file_name,
    )
    if not path.exists():
        log.info("Downloading %s from %s", name, url)
    pooch.get_logger().setLevel(logging.WARNING)
    try:
        return Path(pooch.retrieve(url, f"md5:{md5}", file_name, path.parent))
    except ValueError:
        raise InputError(f"{name}: what {url} sent does not have the md5 {md5}, and was discarded") from None
    except OSError as error:
        raise InputError(
            f"{name}: cannot fetch {url} ({first_line(error)}); save it as {path} by other means"
        ) from None
