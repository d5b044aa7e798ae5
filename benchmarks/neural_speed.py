"""Seconds that ADMIT takes, on the CPU or on a GPU.

python benchmarks/neural_speed.py [--device cuda]
"""

import argparse

import torch
from timing import linear_dose, seconds

import causalcurve as cc


def fit(data, method):
    return cc.dose_response("y ~ dose(t) + .", data, method, progress=False)


def cases(device):
    wang, default = cc.simulate.wang().data, cc.ADMIT(device=device)
    yield "default with its intervals, 3,350 x 6", lambda: fit(wang, default).tidy()
    yield "paper() without intervals, 3,350 x 6", lambda: fit(wang, cc.ADMIT.paper(device=device))
    if device == "cpu":
        news = cc.simulate.news().data
        yield "formula and an unadjusted curve, News stand-in, 5,000 x 3,477", lambda: fit(news, "unadjusted")
    else:
        large = linear_dose(1_000_000, 65)
        yield "default with 200 bootstrap refits, 3,350 x 6", lambda: fit(wang, default).bootstrap(200).tidy()
        yield "default without intervals, 1,000,000 x 65", lambda: fit(large, default)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    for label, call in cases(device):
        print(f"{seconds(call, repeats=3):6.2f} s  {label}", flush=True)
    print(f"CPU threads: {torch.get_num_threads()}" if device == "cpu" else torch.cuda.get_device_name(device))
