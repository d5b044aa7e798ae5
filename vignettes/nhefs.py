"""Does cutting down on cigarettes make people gain weight? Prints the summary and saves nhefs.png."""

import causalcurve as cc

formula = """wt82_71 ~ dose(smkintensity82_71) + sex + race + age + education
             + smokeintensity + smokeyrs + exercise + active + wt71"""
fit = cc.dose_response(formula, cc.datasets.nhefs())
print(fit.summary())

ax = fit.plot()
ax.set(xlabel="Change in cigarettes a day, 1971 to 1982", ylabel="Mean weight gain (kg)")
ax.figure.savefig("nhefs.png", dpi=150)
print("\nThe plot is in nhefs.png.")
