"""Where each benchmark's files are, and getting them with their digests checked."""

import os
from importlib.resources import files
from pathlib import Path

from pyrotensor.errors import DataError

FOLDER_VARIABLE = "PYROTENSOR_DATA"
_BCTT = "xuangu-fang/Bayesian-Continuous-Time-Tucker-Decomposition/55b3030dbc2c841a4a6c4b777d4a2241f15f4189"
_SFTL = "xuangu-fang/Streaming-Factor-Trajectory-Learning/e2bafcd4ce424007ba3ad5d676f25dd91dae260c"
_POST = "yishuaidu/POST/5f1398b20c03b4fdb947ce7a4cae78bd57772b99"
_TRANSDIM = "xinychen/transdim/99a31275f12504f59b0c3d3debd50fea92b2e973"
_FUNBAT = "xuangu-fang/Functional-Bayesian-Tucker-Decomposition/fe270e8f3b10d03d8506a28f26170ce969f98498"
SOURCES = {
    "alog": "xuangu-fang/Bayesian-streaming-sparse-tucker/e87dafbb0d951de43e4bfac7eb2e3bbfbd46840a/data/alog",
    "movielens": f"{_BCTT}/data/mvlens_small",
    "dblp-temporal": f"{_BCTT}/data/dblp",
    "beijing": f"{_SFTL}/data",
    "hangzhou": f"{_TRANSDIM}/datasets/Hangzhou-data-set",
    "birmingham": f"{_TRANSDIM}/datasets/Birmingham-data-set",
    "us-temperature": f"{_FUNBAT}/data/US_temp",
    "acc": f"{_POST}/code/ACC/tensor-data-large",
    "dblp-binary": f"{_POST}/code/DBLP/tensor-data-large",
}
DIGESTS = dict(map(str.split, files(__package__).joinpath("registry.txt").read_text().splitlines()))


def fetch(name: str, file: str) -> Path:
    """The path of a file whose digest has matched, from the user's folder, the cache or a download."""
    import pooch  # here, because it would slow down every import

    digest, folder = DIGESTS[f"{name}/{file}"], os.environ.get(FOLDER_VARIABLE)
    if folder and (path := Path(folder, name, file)).exists():
        if pooch.file_hash(path) != digest:
            raise DataError(f"{path} is not the published file: its SHA-256 digest differs")
        return path
    url = f"https://raw.githubusercontent.com/{SOURCES[name]}/{file}"
    try:
        return Path(pooch.retrieve(url, digest, fname=file, path=pooch.os_cache("pyrotensor") / name))
    except (OSError, ValueError) as error:
        raise DataError(
            f"cannot get {url}; set {FOLDER_VARIABLE} to a folder that holds {name}/{file}"
        ) from error
