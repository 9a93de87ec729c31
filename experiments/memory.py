"""How much memory does CP(8) under cmm need on acc, beside the libraries and the data alone?"""

import resource
import sys

from report import print_table

import pyrotensor as pt


def peak_gigabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


if __name__ == "__main__":
    peaks = {"importing": peak_gigabytes()}
    train, test = pt.datasets.load("acc")
    peaks["loading acc"] = peak_gigabytes()
    pt.fit(pt.CP(8), train, "cmm").score(test)
    peaks["fitting and scoring"] = peak_gigabytes()
    print_table({"after": stage, "peak GB": f"{peak:.2f}"} for stage, peak in peaks.items())
