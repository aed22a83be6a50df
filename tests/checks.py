"""Statistical assertions. Each number that one checks fails by chance about once in 100,000."""

import numpy as np
from scipy import stats

FALSE_ALARM = 1e-5


def assert_mean(samples, expected, resolution=1e-12):
    """The mean along the first axis is within Monte Carlo error of `expected`."""
    samples = np.asarray(samples, float)
    error = samples.mean(axis=0) - expected
    allowed = stats.norm.isf(FALSE_ALARM / 2) * stats.sem(samples) + resolution
    assert (abs(error) <= allowed).all(), f"off by {error}, with {allowed} allowed"


def assert_law(samples, distribution):
    """Independent samples follow a continuous scipy distribution."""
    assert stats.kstest(np.ravel(samples), distribution.cdf).pvalue > FALSE_ALARM


def assert_frequencies(counts, probabilities):
    """Counts of independent draws fit the probabilities; rare cells are pooled."""
    counts, probabilities = np.ravel(counts), np.ravel(probabilities)
    assert not counts[probabilities == 0].any()
    expected = counts.sum() * probabilities / probabilities.sum()
    common = expected >= 10
    cells = [np.append(a[common], a[~common].sum()) for a in (counts, expected)]
    assert stats.chisquare(*(cell[cells[1] > 0] for cell in cells)).pvalue > FALSE_ALARM
