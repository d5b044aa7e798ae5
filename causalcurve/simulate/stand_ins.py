"""Generated covariates with the shape of the News and TCGA data, for those who lack the real files."""

import numpy as np

from causalcurve.core.arrays import Array

WORDS = 3_477  # as in News
TOPICS = 50  # likewise
GENES = 4_000  # as in TCGA
FACTORS = 20  # few, as gene expression is of low rank


def word_counts(rng: np.random.Generator, documents: int) -> Array:
    """Documents of about 250 words, each on a few topics, with word frequencies that fall off as in Zipf's law."""
    frequency = 1 / (np.arange(WORDS) + 20)
    topics = rng.dirichlet(300 * frequency / frequency.sum(), TOPICS)
    mixtures = rng.dirichlet(np.full(TOPICS, 0.05), documents)
    lengths = rng.lognormal(np.log(250), 0.5, (documents, 1))
    return rng.poisson(lengths * mixtures @ topics).astype(float)


def expression(rng: np.random.Generator, patients: int) -> Array:
    """Factors of falling strength explain about 80% of each gene's variance."""
    loadings = rng.standard_normal((FACTORS, GENES)) / np.sqrt(np.arange(1, FACTORS + 1))[:, None]
    return rng.standard_normal((patients, FACTORS)) @ loadings + rng.standard_normal((patients, GENES))
