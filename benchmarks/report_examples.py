"""Two applied analyses, from the data to a paper's tables and figures, with the public interface alone.

python benchmarks/report_examples.py OUTPUT [--data ../shared/data]
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import causalcurve as cc


def smoking(folder):
    """Medical spending against pack-years in the 1987 NMES: survey weights and a skewed dose."""
    data = pd.read_csv(folder / "nmes.csv").assign(sex=lambda frame: frame.MALE.map({0: "women", 1: "men"}))
    covariates = """dose(packyears) + AGESMOKE + LASTAGE + sex + factor(RACE3) + factor(beltuse) + factor(marital)
                    + factor(SREGION) + factor(POVSTALB)"""

    def fit(method="doubly_robust", outcome="TOTALEXP", **options):
        return cc.dose_response(f"{outcome} ~ {covariates}", data, method, weights="HSQACCWT", **options)

    main, entropy = fit(), fit("ebal")
    by_sex = fit(by="sex", trim=(None, 80))
    methods = cc.compare({"Doubly robust": main, "Entropy balancing": entropy, "Unadjusted": fit("unadjusted")})
    odds = fit("ebal", "I(TOTALEXP > 0)", cap=8).contrast(5, "odds_ratio")
    bounds = main.contrast(5).sensitivity(benchmark=["LASTAGE", "POVSTALB"])
    tables = [methods, entropy.diagnostics(), main.test("flat"), main.projection("quadratic"), main.dose_for(2000)]
    tables += [by_sex.effect(5, [20, 40], scale="ratio"), by_sex.contrast(5).test("equal_groups"), odds, bounds]
    plots = [main.plot, methods.plot, by_sex.plot, by_sex.difference().plot, odds.plot, bounds.plot]
    return tables, [*plots, entropy.elasticity().plot, entropy.plot_balance, entropy.plot_weights, entropy.plot_overlap]


def advertising(folder):
    """Donations against political advertisements by ZIP code: clusters, and a mass point at zero."""
    data = pd.read_csv(folder / "ads.csv.gz", dtype={"zip": str})
    formula = """Cont ~ dose(log1p(TotAds)) + log_TotalPop + PercentOver65 + log_Inc + PercentHispanic + PercentBlack
                 + density + per_collegegrads + CanCommute"""
    main = cc.dose_response(formula, data, cluster="StFIPS")
    by_reach = cc.dose_response(formula, data, "ebal", cluster="StFIPS", by="CanCommute")
    tables = [main, main.effect(0, [3, 6, 9]), main.best_dose(), by_reach.test("equal_groups")]
    return tables, [main.plot, main.contrast(0).plot, by_reach.plot, by_reach.plot_overlap]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    for analysis in (smoking, advertising):
        (tables, plots), stem = analysis(args.data), args.output / analysis.__name__
        latex = "\\clearpage\n".join(table.to_latex() for table in tables)
        document = (
            f"\\documentclass{{article}}\n\\usepackage{{booktabs}}\n\\begin{{document}}\n{latex}\\end{{document}}\n"
        )
        stem.with_suffix(".tex").write_text(document, "utf-8")
        page = "<meta charset=utf-8>" + "".join(table.to_html() for table in tables)
        stem.with_suffix(".html").write_text(page, "utf-8")
        for number, plot in enumerate(plots, 1):
            plot().figure.savefig(f"{stem}-{number}.png")
            plt.close()
