"""How much memory does CP(8) under cmm need on acc, beside the libraries and the data alone?"""

from report import peak_gigabytes, print_table

import pyrotensor as pt

if __name__ == "__main__":
    peaks = {"importing": peak_gigabytes()}
    train, test = pt.datasets.load("acc")
    peaks["loading acc"] = peak_gigabytes()
    pt.fit(pt.CP(8), train, "cmm").score(test)
    peaks["fitting and scoring"] = peak_gigabytes()
    print_table({"after": stage, "peak GB": f"{peak:.2f}"} for stage, peak in peaks.items())
