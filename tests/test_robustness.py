"""Awkward sizes, values and combinations give a right answer, or a refusal that names the cause.

Kernels check no bounds, so ``make bounds`` runs this file under ``NUMBA_BOUNDSCHECK=1`` too.
"""

import itertools
import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import smcref
from smcref import Filter, Gaussian, Linear, Markov, Model, Particles, particle_filter
from smcref.estimators import ESTIMATORS
from smcref.proposals import PROPOSALS
from tests.zoo import ZOO, random_factors, scalar_model

P = [[0.9, 0.1], [0.3, 0.7]]
Y = np.array([1.0, np.nan, -2.0, 3.0])
SWITCHING = scalar_model(
    switching=Markov(P), dynamics=Gaussian(Linear([0.6, -0.3], [0.0, 1.0]), sd=0.7)
)
HAMILTON = Model(switching=Markov(P), observation=Gaussian([0.0, 3.0], sd=[1.0, 2.0]))

dead_series = pytest.mark.filterwarnings("ignore::smcref.ZeroWeightsWarning")


@pytest.fixture
def fenced(monkeypatch):
    """Fill the kernels' buffers with poison, and check that the poison around them survives.

    This sees what bounds checking cannot: reads of unwritten memory, and unchecked views.
    """
    fences = []

    def empty(shape, dtype=float):
        size, margin = int(np.prod(shape)), 4096
        whole = np.empty(size + 2 * margin, dtype)
        whole.view(np.uint8)[:] = 255  # NaN, or an index far out of range
        fences.extend([whole[:margin], whole[margin + size :]])
        return whole[margin : margin + size].reshape(shape)

    def check():
        while fences:
            assert (fences.pop().view(np.uint8) == 255).all()

    for name in ("backward", "binding", "engine", "gradients", "smoothing"):
        monkeypatch.setattr(f"smcref.{name}.np", SimpleNamespace(**vars(np) | {"empty": empty}))
    yield check
    check()


def flat_gradient(model, y, n_particles, **options):
    return smcref.FlatView(model).flatten(smcref.score(model, y, n_particles, **options).gradient)


def assert_is_a_law(result):
    assert np.isfinite(result.mean).all() and (result.variance >= 0).all()
    assert_allclose(result.regime_probs.sum(axis=-1), 1, rtol=1e-9)


def exercise(model, y, n_particles, *, forward=True, **options):
    """Filter, resume, restart, smooth and differentiate; each must agree with the others."""
    inputs = options.pop("inputs", None)
    run = particle_filter(model, y, n_particles, inputs=inputs, history=True, **options)
    if run.failed_step >= 0:
        assert run.log_likelihood == -np.inf
        return run
    assert_is_a_law(run)
    assert_allclose(run.history.weights.sum(axis=1), 1, rtol=1e-9)

    online = Filter(model, n_particles, **options)
    for t in range(len(y)):
        latest = online.update(y[t : t + 1], None if inputs is None else inputs[t : t + 1])
        online = Filter(model, n_particles, start=online.particles, **options)
    options["inputs"] = inputs
    if options.get("resampling") != "residual":  # which is sensitive to rounding
        assert_allclose(latest.log_likelihood, run.log_likelihood_increments[-1], 1e-7, 1e-9)

    if not options.get("rao_blackwellise"):
        for method in ("auto", "fixed_lag"):
            smoothed = smcref.smooth(model, y, n_particles, method=method, lag=1, **options)
            assert smoothed.log_likelihood == pytest.approx(run.log_likelihood)
            assert_is_a_law(smoothed)
    gradient = flat_gradient(model, y, n_particles, mode="reverse", **options)
    assert np.isfinite(gradient).all()
    if forward:
        other = flat_gradient(model, y, n_particles, mode="forward", **options)
        assert_allclose(other, gradient, rtol=1e-7, atol=1e-8 * (1 + np.abs(gradient).max()))
    return run


@dead_series
@pytest.mark.parametrize("name", [name for name in ZOO if name != "own_scalar"])  # slow to compile
def test_combinations_of_options_at_awkward_sizes(name, fenced):
    case, rng = ZOO[name](), np.random.default_rng(0)
    extras = [{}]
    if case.state_proposal:
        extras.append({"state_proposal": case.state_proposal})
    if name in ("vectors", "singular"):
        extras.append({"rao_blackwellise": True})
    # 1041 leaves one particle for the last block, or 17 if the model is wide.
    for proposal, extra, size in itertools.product(PROPOSALS, extras, [1, 2, 1041]):
        steps = slice(rng.choice([1, 5]))
        exercise(
            case.model,
            case.y[steps],
            size,
            inputs=None if case.inputs is None else case.inputs[steps],
            forward=size < 9 or name in ("benchmark", "urn"),  # it is slow with many parameters
            proposal=proposal,
            resampling=str(rng.choice(["systematic", "stratified", "multinomial", "residual"])),
            ess_threshold=rng.choice([0.0, 0.6, 1.0]),
            **extra,
        )
        fenced()


def linear_model(switching, state_size, observation_size, n_inputs=0):
    rng, count = np.random.default_rng(0), switching.n_regimes

    def law(size):
        factors = random_factors(rng, count, size)
        factors -= np.tril(factors, -1) * (1 - size**-0.5)  # or a wide one is nearly singular
        matrix = rng.normal(0, 0.5 / state_size**0.5, (count, size, state_size))
        slopes = rng.normal(0, 0.1, (count, size, n_inputs)) if n_inputs else None
        return Gaussian(
            Linear(matrix, rng.normal(size=(count, size)), slopes), cov=factors @ factors.mT
        )

    return Model(
        switching=switching,
        initial=Gaussian(np.zeros((1, state_size)), sd=1.3),
        dynamics=law(state_size),
        observation=law(observation_size),
    )


def chain(count):
    return Markov(np.random.default_rng(0).dirichlet(np.ones(count), count))


@pytest.mark.parametrize(
    ("switching", "sizes"),
    [
        (lambda: chain(2), (256, 1)),
        (lambda: chain(2), (2, 128, 300)),
        (lambda: chain(3), (21, 40)),
        (lambda: chain(300), (3, 9)),
        (lambda: smcref.Polya(np.ones(1100)), (1, 1)),
        (lambda: smcref.Erlang(1100), (1, 2)),
        (lambda: smcref.GatedSwitching(2, memory_size=300), (1, 1)),
        (lambda: smcref.GatedSwitching(200, memory_size=1), (1, 1)),
    ],
)
def test_wide_models_stay_inside_their_scratch(switching, sizes, fenced):
    model = linear_model(switching(), *sizes)
    inputs = np.ones((3, model.n_inputs)) if model.n_inputs else None
    y = smcref.simulate(model, 3, inputs=inputs).y
    y[1, 0] = np.nan
    for proposal, integrate in itertools.product(["uniform", "look_ahead"], {False, sizes[0] < 22}):
        options = {"proposal": proposal, "rao_blackwellise": integrate, "inputs": inputs}
        assert exercise(model, y, 3, forward=False, **options).failed_step == -1
        fenced()


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_every_estimator_on_one_step_one_particle_and_no_data(estimator, fenced):
    for y, size in itertools.product([Y[:1], Y, Y * np.nan], [1, 3]):
        forward, reverse = (
            flat_gradient(SWITCHING, y, size, estimator=estimator, mode=mode)
            for mode in ("forward", "reverse")
        )
        assert np.isfinite(reverse).all()
        assert_allclose(forward, reverse, atol=1e-10)


@dead_series
@pytest.mark.parametrize("proposal", PROPOSALS)
@pytest.mark.parametrize("step", [0, 2, 3])
def test_a_dead_series_leaves_its_neighbours_alone(proposal, step, fenced):
    clean = np.tile(Y[:, None], (3, 1, 1))
    spoilt = clean.copy()
    spoilt[1, step] = 1e200
    options = {"proposal": proposal, "workers": 1}
    for call in (
        lambda y: particle_filter(SWITCHING, y, 9, **options).mean[:, -1],
        lambda y: smcref.smooth(SWITCHING, y, 9, paths=True, **options).states,
        lambda y: smcref.smooth(SWITCHING, y, 9, method="fixed_lag", lag=1, **options).mean,
        lambda y: flat_gradient(SWITCHING, y, 9, estimator="paris", mode="forward", **options),
        lambda y: flat_gradient(SWITCHING, y, 9, estimator="fixed_lag", lag=1, **options),
        lambda y: flat_gradient(SWITCHING, y, 9, rao_blackwellise=True, **options),
        lambda y: smcref.forecast(SWITCHING, y, 2, n_particles=9, n_draws=9, **options).y.mean,
    ):
        result = call(spoilt)
        assert np.isnan(result[1]).all()
        assert_array_equal(result[::2], call(clean)[::2])


@pytest.mark.parametrize("unit", [1e-100, 1e100])
@pytest.mark.parametrize("integrate", [False, True])
def test_units_do_not_matter(unit, integrate):
    def results(c):
        model = smcref.models.switching_linear_gaussian(
            P,
            initial_mean=[[0.3 * c, -c]],
            initial_cov=np.array([[1.0, 0.4], [0.4, 2.0]]) * c**2,
            dynamics_matrix=[[[0.6, 0.2], [0.0, 0.5]], [[-0.4, 0.1], [0.3, 0.8]]],
            dynamics_cov=np.array([[0.5, -0.1], [-0.1, 0.3]]) * c**2,
            observation_matrix=[[1.0, 0.4], [-0.2, 0.7]],
            observation_cov=np.array([[0.4, 0.1], [0.1, 0.6]]) * c**2,
        )
        y = np.column_stack([Y, Y[::-1]]) * c
        options = {"proposal": "look_ahead", "rao_blackwellise": integrate}
        run = exercise(model, y, 50, forward=False, **options)
        slope = smcref.score(model, y, 50, **options).gradient["dynamics.matrix"]
        exact = smcref.exact_smooth(model, y)
        totals = np.array([run.log_likelihood, exact.log_likelihood]) + 6 * np.log(c)
        return totals, run.mean / c, exact.variance / c**2, slope

    for scaled, plain in zip(results(unit), results(1.0), strict=True):
        assert_allclose(scaled, plain, rtol=1e-8)


@pytest.mark.parametrize("outlier", [1e8, 9.96921e36])  # the second is NetCDF's fill value
def test_an_outlier_so_far_out_that_log_n_is_lost_in_rounding(outlier):
    y = np.array([1.0, outlier, 0.5, -outlier])
    run = particle_filter(HAMILTON, y, 100, history=True)
    assert_allclose(run.history.weights.sum(axis=1), 1)
    assert_is_a_law(smcref.smooth(HAMILTON, y, 100, method="lineage"))
    assert_is_a_law(smcref.exact_smooth(HAMILTON, y))
    ahead = smcref.forecast(HAMILTON, y, 1, method="simulation")
    assert_allclose(ahead.regime_probs, P[1:], atol=0.02)  # four standard errors
    # Only the wider regime can explain them, and d log G / d log sd = z^2 - 1.
    for score in (
        smcref.exact_score(HAMILTON, y),
        *(smcref.score(HAMILTON, y, 100, mode=mode) for mode in ("forward", "reverse")),
    ):
        assert score.gradient["observation.log_sd"][1] == pytest.approx(outlier**2 / 2)


@pytest.mark.parametrize(
    "start",
    [
        Particles([0.5], [1]),
        Particles([[0.5]], 1),
        Particles(np.full((1, 20, 1), 0.5), np.ones(20), log_weights=[-3.0]),
        Particles(0.5, 1, log_weights=np.full(20, -1e20)),
    ],
)
def test_ways_to_write_one_start(start):
    options = {"ess_threshold": 0, "proposal": "bootstrap"}
    plain = particle_filter(SWITCHING, Y, 20, start=Particles(0.5, 1), **options)
    run = particle_filter(SWITCHING, Y, 20, start=start, **options)
    assert run.log_likelihood == pytest.approx(plain.log_likelihood, rel=1e-12)


def changed(model, name, value):
    return model.with_params({name: np.full(model.params[name].shape, value)})


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: smcref.score(SWITCHING, Y, propsal="equal"), "no option 'propsal'.* proposal,"),
        (lambda: smcref.smooth(SWITCHING, Y, history=True), "no option 'history'"),
        (lambda: smcref.score(SWITCHING, Y, fixed=None), "fixed must be .*got None"),
        (lambda: smcref.score(SWITCHING, Y, fixed=[1]), r"fixed must be .*got \[1\]"),
        (
            lambda: Filter(SWITCHING, start=Particles(0, 0)).forecast(1, levle=0.9),
            "no option 'levle'",
        ),
        (lambda: Filter(SWITCHING, 5, start=Particles(np.ones((0, 5, 1)), 0)), r"got \(0, 5, 1\)"),
        (lambda: Filter(HAMILTON, 5, start=Particles(np.ones(5), 0)), "has no states"),
        (lambda: SWITCHING.with_params(np.zeros(14)), "FlatView"),
        (lambda: changed(SWITCHING, "observation.log_sd", 400), "observation.log_sd is too large"),
        (lambda: changed(ZOO["vectors"]().model, "dynamics.log_cholesky", 800), "too large"),
        (lambda: Model(observation=Gaussian(0, cov=1e308)), "too large"),
        (lambda: smcref.CustomLaw(n_normals=300, n_uniforms=300), "0 to 520, got 600"),
    ],
)
def test_refusals_name_the_cause(mistake, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mistake()


def test_a_saved_file_cut_anywhere_is_refused(tmp_path):
    path = tmp_path / "model.json"
    smcref.save(SWITCHING, path)
    whole = path.read_bytes().rstrip()
    for length in range(0, len(whole), 7):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="not whole JSON"):
            smcref.load(path)


def job(index, model=SWITCHING):
    y = np.tile(Y[:, None], (4, 5, 1))  # enough work to start smcref's own threads
    calls = (
        lambda: particle_filter(model, y, 2000, seed=index, workers=2).mean,
        lambda: flat_gradient(model, y, 200, seed=index, rao_blackwellise=True),
        lambda: smcref.smooth(model, y, 500, seed=index, workers=2).mean,
        lambda: smcref.exact_filter(model, Y + index).mean,
        lambda: smcref.simulate(model, 100, 50, seed=index).y,
    )
    return calls[index % len(calls)]()


def test_threads_share_a_model_that_none_has_used():
    shared = SWITCHING.with_params({})
    with ThreadPoolExecutor(5) as pool:
        results = list(pool.map(job, range(15), itertools.repeat(shared)))
    for index, result in enumerate(results):
        assert_array_equal(result, job(index))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_workers_forked_after_a_threaded_run():
    expected = [job(index) for index in range(5)]
    with multiprocessing.get_context("fork").Pool(2) as pool:
        results = pool.map_async(job, range(5)).get(timeout=120)
    for result, wanted in zip(results, expected, strict=True):
        assert_array_equal(result, wanted)
