"""Hirano-Imbens beside causaldrf, where R has it, and one BooST fit.

python benchmarks/methods_speed.py
"""

from timing import linear_dose, seconds, seconds_in_r

import causalcurve as cc

R_HIRANO_IMBENS = """
grid <- seq(quantile(d$t, 0.05), quantile(d$t, 0.95), length.out = 50)
surface <- y ~ t + I(t^2) + gps + I(gps^2) + t:gps
eval(bquote(hi_est(y, t, .(f), .(surface), d, grid_val = grid, treat_mod = "Normal")))
"""

if __name__ == "__main__":
    large, small = linear_dose(100_000, 20), linear_dose(1_000, 5)
    ours = seconds(lambda: cc.dose_response("y ~ dose(t) + .", large, cc.HiranoImbens.paper()).tidy())
    theirs = seconds_in_r(["causaldrf"], R_HIRANO_IMBENS, large)
    print(f"Quadratic Hirano-Imbens, 100,000 x 20: {ours:.2f} s with intervals; causaldrf {theirs:.2f} s without")
    boost = seconds(
        lambda: cc.dose_response("y ~ dose(t) + .", small, cc.PlugIn(learner="boost")).tidy(intervals=False)
    )
    print(f"BooST with 300 trees, 1,000 x 5: {boost:.2f} s")
