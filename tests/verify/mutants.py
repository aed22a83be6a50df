"""Faulty implementations. Each changes one thing in a correct one."""

import numpy as np

from tests.verify import plain
from tests.verify.plain import Plain, log_sum

LG, SLG = "linear_gaussian", "switching_linear_gaussian"
MARKOV, POLYA, SV = "eight_regimes_markov", "eight_regimes_polya", "stochastic_volatility"

FILTERS = {}  # name: (class, design, a check that fails, words of its cause)
RESAMPLERS = {}  # name: (adapter, options, a check that fails, words of its cause)


def replaces(method, check, cause="", **design):
    """Register Plain with `method` replaced by the decorated function."""

    def register(function):
        mutant = type(function.__name__, (Plain,), {method: function})
        FILTERS[function.__name__] = mutant, design, check, cause

    return register


def resampler(check, cause="", **options):
    def register(function):
        RESAMPLERS[function.__name__] = function, options, f"resampler/{check}", cause

    return register


# Faults that public implementations have shipped.


@replaces("select", f"{LG}/basic", "first go wrong at step 1")
def weights_not_reset(self, t, log_w):
    parents = self.resample(t, np.exp(log_w))
    return parents, log_w[parents] - log_sum(log_w[parents])


@replaces("inherit", f"{LG}/basic", "first go wrong at step 1")
def part_of_state_not_resampled(self, parents, x, k, counts):
    return np.stack([x[0, parents], x[1]]), k, counts


@replaces("inherit", f"{POLYA}/reinforced", "first go wrong at step 1")
def memory_not_resampled(self, parents, x, k, counts):
    return x[:, parents], k[parents], counts


@replaces("weigh", f"{LG}/weak", "does not resample", ess_threshold=0.5)
def likelihood_ignores_carried_weights(self, t, x, k):
    log_g = Plain.weigh(self, t, x, k)
    self.normalise = lambda log_w: (log_w - log_sum(log_w), log_sum(log_g) - np.log(self.n))
    return log_g


@replaces("normalise", f"{SLG}/sparse", "dead particles", proposal="uniform")
def dead_particles_left_out(self, log_w):
    return log_w - log_sum(log_w), log_sum(log_w) - np.log(np.isfinite(log_w).mean())


@replaces("log_gaussian", f"{LG}/basic", "the Gaussian constant is missing")
def gaussian_constant_dropped(self, errors, cov, k):
    return Plain.log_gaussian(self, errors, cov, k) + len(errors) * np.log(2 * np.pi) / 2


@replaces("correction", f"{MARKOV}/basic", "low by T log K", proposal="uniform")
def log_k_dropped(self, q, k):
    return Plain.correction(self, q, k) - np.log(self.n_regimes)


@replaces("select", f"{LG}/basic", "low by (T - 1) log N", soft_alpha=0.5)
def log_n_taken_twice(self, t, log_w):
    parents, log_w = Plain.select(self, t, log_w)
    return parents, log_w - np.log(self.n)


@replaces("correction", f"{POLYA}/one_step", proposal="uniform")
def urn_read_at_wrong_index(self, q, k):
    return Plain.correction(self, q, k - 1)


@replaces("normalise", f"{LG}/zero_likelihood", "is NaN, and must be -inf")
def all_zero_weights_give_nan(self, log_w):
    total = log_w.max() + np.log(np.exp(log_w - log_w.max()).sum())
    return log_w - total, total


@replaces("weigh", f"{LG}/outlier", "underflows")
def weights_underflow(self, t, x, k):
    with np.errstate(divide="ignore"):
        return np.log(np.exp(Plain.weigh(self, t, x, k)))


@replaces("log_gaussian", f"{LG}/small_units", "jitter")
def fixed_jitter(self, errors, cov, k):
    return Plain.log_gaussian(self, errors, cov + 1e-8 * np.eye(len(errors)), k)


@replaces("weigh", f"{LG}/large_units", "epsilon")
def epsilon_added_to_weights(self, t, x, k):
    return np.log(np.exp(Plain.weigh(self, t, x, k)) + 1e-10)


@replaces("correction", f"{SLG}/sparse", "NaN", proposal="uniform")
def zero_transitions_give_nan(self, q, k):
    with np.errstate(all="ignore"):
        return (np.log(self.n_regimes * q) * (np.arange(self.n_regimes)[:, None] == k)).sum(axis=0)


@replaces("seen", f"{LG}/missing", "NaN")
def missing_data_give_nan(self, y):
    return np.ones(len(y), bool)


@replaces("weigh", f"{LG}/one_step", "step 0 is already wrong")
def first_observation_used_twice(self, t, x, k):
    return Plain.weigh(self, t, x, k) * (1 if t else 2)


@replaces("read", f"{SLG}/basic", "transition_matrix is transposed")
def transition_matrix_transposed(self, p):
    return p | {"transition_matrix": p["transition_matrix"].T}


@replaces("factor", f"{LG}/basic", "used as a standard deviation")
def variance_used_as_sd(self, name):
    return self.p[name] if name == "dynamics_cov" else Plain.factor(self, name)


@replaces("log_transition", f"{LG}/basic", "first go wrong at step 1", widen=1.3)
def transition_arguments_swapped(self, new, old, k):
    return Plain.log_transition(self, old, new, k)


@replaces("resample", f"{LG}/basic", "first go wrong at step 1")
def residual_step_from_original_weights(self, t, weights):
    return plain.residual(weights, self.rng.random(self.n), lambda weights, copies: weights)


@replaces("resample", f"{SV}/two_particles", "biased at N")
def offset_frozen_at_a_half(self, t, weights):
    return plain.systematic(weights, [0.5])


@resampler("largest_uniform", "is not one of 0 to", uniforms=True)
def cumulative_weights_fall_short(weights, uniforms):
    points = (np.arange(len(weights)) + uniforms[0]) / len(weights)
    return np.searchsorted(np.cumsum(weights), points, "right")


@resampler("largest_uniform", "has zero weight", uniforms=True)
def clamped_to_a_zero_weight(weights, uniforms):
    return np.minimum(np.searchsorted(np.cumsum(weights), uniforms, "right"), len(weights) - 1)


@resampler("smallest_uniform", "has zero weight", uniforms=True)
def search_takes_a_leading_zero(weights, uniforms):
    return np.searchsorted(np.cumsum(weights) / np.cumsum(weights)[-1], uniforms, "left")


@resampler("dominant", "residual step", uniforms=True)
def residual_without_n(weights, uniforms):
    return plain.residual(weights, uniforms, lambda weights, copies: np.abs(weights - copies))


@resampler("pair", "residual step", uniforms=True)
def residual_from_original_weights(weights, uniforms):
    return plain.residual(weights, uniforms, lambda weights, copies: weights)


@resampler("shifted", log_weights=True, uniforms=True)
def log_weights_not_normalised(log_weights, uniforms):
    return np.minimum(np.searchsorted(np.exp(log_weights).cumsum(), uniforms), len(uniforms) - 1)


@resampler("very_low", log_weights=True, uniforms=True)
def log_weights_not_shifted(log_weights, uniforms):
    with np.errstate(all="ignore"):
        return plain.systematic(np.exp(log_weights), uniforms)


@resampler("large", dtype=np.float32)
def float32_sum_drifts(weights, seed):
    points = (np.arange(len(weights)) + np.random.default_rng(seed).random()) / len(weights)
    return np.minimum(np.searchsorted(np.cumsum(weights), points), len(weights) - 1)


@resampler("pair", "frozen")
def offset_frozen_across_seeds(weights, seed):
    return plain.systematic(weights, np.random.default_rng(0).random(1))


# Other faults.


@replaces("factor", f"{LG}/basic", "Cholesky factor of dynamics_cov is transposed")
def cholesky_transposed(self, name):
    return Plain.factor(self, name).mT if name == "dynamics_cov" else Plain.factor(self, name)


@replaces("start", f"{LG}/one_step", "moves once before y_0")
def moves_before_first_observation(self, k):
    return self.move(0, Plain.start(self, k), k)[0]


@replaces("draw", f"{SV}/two_particles")
def key_not_split_between_steps(self, kind, t, *size):
    if kind != "normals":
        return Plain.draw(self, kind, t, *size)
    return vars(self).setdefault("normals", Plain.draw(self, kind, t, *size))


@replaces("factor", f"{LG}/basic")
def noise_five_percent_too_large(self, name):
    return Plain.factor(self, name) * (1.05 if name == "dynamics_cov" else 1)


@replaces("summarise", f"{LG}/basic", "how mean is reported")
def mean_ignores_weights(self, weights, x, k):
    return Plain.summarise(self, np.full(self.n, 1 / self.n), x, k)


@replaces("normalise", f"{LG}/few_particles", "N - 1 in place of N")
def divides_by_n_minus_one(self, log_w):
    return log_w - log_sum(log_w), log_sum(log_w) + np.log(self.n / (self.n - 1))


@replaces("resample", f"{LG}/two_sharp", "a particle left out")
def last_particle_never_chosen(self, t, weights):
    return np.minimum(Plain.resample(self, t, weights), self.n - 2)


@replaces("normalise", f"{LG}/weak", "how the log-likelihood is summed")
def averages_log_weights(self, log_w):
    return log_w - log_sum(log_w), log_w.mean() + np.log(self.n)


@replaces("seen", f"{LG}/partly_missing", "skipped whole")
def skips_partly_missing_steps(self, y):
    return np.full(len(y), not np.isnan(y).any())


@replaces("inherit", f"{MARKOV}/basic")
def regime_not_resampled(self, parents, x, k, counts):
    return x[:, parents], k, counts


@replaces("choose", f"{SLG}/basic")
def regime_slots_not_shuffled(self, t, k, counts):
    new = np.arange(self.n) * self.n_regimes // self.n
    return new, self.correction(self.switching(t, k, counts), new)


@replaces("select", f"{SV}/basic")
def soft_resampling_not_corrected(self, t, log_w):
    soft = 0.7 * np.exp(log_w) + 0.3 / self.n
    return self.resample(t, soft), np.full(self.n, -np.log(self.n))


@replaces("factor", f"{LG}/singular", "raised LinAlgError")
def needs_definite_covariances(self, name):
    return np.linalg.cholesky(self.p[name])


@resampler("single", "indices count from 1", uniforms=True)
def counts_from_one(weights, uniforms):
    return plain.systematic(weights, uniforms) + 1


@resampler("pair", uniforms=True)
def last_index_never_chosen(weights, uniforms):
    return np.minimum(plain.systematic(weights, uniforms), max(len(weights) - 2, 0))


@resampler("uneven", uniforms=True)
def offset_never_near_one(weights, uniforms):
    return plain.systematic(weights, 0.95 * uniforms)


@resampler("uneven", "systematic resampling never gives", uniforms=True, scheme="systematic")
def stratified_called_systematic(weights, uniforms):
    return plain.stratified(weights, uniforms)


@resampler("uneven", "multinomial counts", uniforms=True, scheme="multinomial")
def stratified_called_multinomial(weights, uniforms):
    return plain.stratified(weights, uniforms)
