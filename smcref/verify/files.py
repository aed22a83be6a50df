"""Check an implementation in another language, through the files of docs/verify-files.md."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from smcref.verify import fields
from smcref.verify.adapters import NotRun
from smcref.verify.cases import Batch, Case, load_cases, read_case, unchecked
from smcref.verify.fields import Field
from smcref.verify.filters import Names, filter_check, gradient_check, rate_note
from smcref.verify.replaying import STAGES, compare, is_replayable, reference
from smcref.verify.report import Report, Result
from smcref.verify.runs import MOMENTS
from smcref.verify.statistics import as_false_alarm

MIN_RUNS = 16  # in a batch that is judged statistically


def export(
    path: str | Path,
    families: Names,
    *,
    features: Names = (),
    resampling: str = "systematic",
    proposal: str = "bootstrap",
    ess_threshold: float = 1.0,
    effort: int = 1,
    seed: int = 0,
) -> None:
    """Write cases, the runs to make, noise for replay, and the expected values, as JSON.

    The arguments are those of `check_filter` and `replay`. A progress bar shows on a terminal.
    """
    from tqdm import tqdm

    cases, entries = load_cases(families, features), []
    design = {"resampling": resampling, "proposal": proposal, "ess_threshold": ess_threshold}
    label = "exporting (slow the first time, while kernels compile)"
    for case in tqdm(cases, label, unit=" cases", leave=False, disable=None):
        entry = asdict(case) | {"batches": [b._asdict() for b in case.batches(seed, effort)]}
        if is_replayable(case):
            noise, trace = reference(case, seed, design)
            entry["replay"] = {"design": design, "noise": asdict(noise), "expected": trace}
        entries.append(entry)
    fields.write(path, "cases", cases=entries)


def check_files(
    cases_path: str | Path,
    results_path: str | Path,
    *,
    unbiased: bool = True,
    false_alarm: float = 1e-3,
) -> Report:
    """Judge a results file against the cases file that it answers.

    Raises
    ------
    FormatError
        If either file is malformed. The message names the field.
    """
    listing = fields.read(cases_path, "cases")["cases"]
    entries = {entry["name"].text(): entry for entry in listing.elements()}
    if not entries or len(entries) < len(listing.value):
        raise listing.error("must hold at least one case, and no name twice")
    known = {name: read_case(entry) for name, entry in entries.items()}
    plans = {name: _batches(entries[name], case) for name, case in known.items()}
    results = fields.read(results_path, "results").allow("format", "version", "runs", "replays")
    runs = _runs(results, known, plans)
    replays = _replays(results, known, entries)
    if not runs and not replays:
        raise results.error('has no "runs" and no "replays"; it needs at least one')

    def adapter(case: Case, n_particles: int, seed: int) -> dict[str, Any]:
        if (case.name, n_particles, seed) not in runs:
            raise NotRun(
                f"a verdict needs the batch with n_particles {n_particles} and seed {seed}, but "
                f"{results_path} has no such run"
            )
        return runs[case.name, n_particles, seed]

    filtered = [c for c in known.values() if runs and (unbiased or c.kind != "average")]
    with_gradient = {name for (name, _, _), run in runs.items() if "gradient" in run}
    scored = [c for c in filtered if c.name in with_gradient and c.kind == "limit"]
    alpha = as_false_alarm(false_alarm) / max(len(filtered) + len(scored), 1)
    checks = [
        judge(adapter, case, plans[case.name], alpha, replay=replays.get(case.name))
        for judge, cases in (
            (partial(filter_check, unbiased=unbiased), filtered),
            (partial(gradient_check, suffix="/gradient"), scored),
        )
        for case in cases
    ]
    notes = [rate_note({"false_alarm": false_alarm}), unchecked(known)]
    if not runs:
        notes = ['Only replays were checked: the results have no "runs".']
    return Report(
        (*(check.run() for check in checks), *replays.values()), tuple(filter(None, notes))
    )


def _batches(entry: Field, case: Case) -> list[Batch]:
    batches = []
    for batch in entry["batches"].elements():
        seeds = tuple(seed.integer() for seed in batch["seeds"].elements())
        fewest = 1 if case.kind == "impossible" else MIN_RUNS
        if len(set(seeds)) < max(len(seeds), fewest):
            raise batch["seeds"].error(f"must hold at least {fewest} seeds, all different")
        batches.append(Batch(batch["n_particles"].integer(1), seeds))
    sizes = [batch.n_particles for batch in batches]
    ladder = len(sizes) >= 3 and sizes[1:] == [4 * size for size in sizes[:-1]]
    if not sizes or (case.kind == "limit" and not ladder):
        raise entry["batches"].error(f"are not as they were exported; n_particles are {sizes}")
    return batches


def _runs(
    results: Field, known: dict[str, Case], plans: dict[str, list[Batch]]
) -> dict[tuple[str, int, int], dict[str, Any]]:
    asked = {(name, n, s) for name, plan in plans.items() for n, seeds in plan for s in seeds}
    runs: dict[tuple[str, int, int], dict[str, Any]] = {}
    for run in _listed(results, "runs"):
        case = known[run["case"].choice(known)]
        key = case.name, run["n_particles"].integer(1), run["seed"].integer()
        if key in runs:
            raise run.error("has the same case, n_particles and seed as an earlier run")
        if key not in asked:
            raise run.error(f"has n_particles {key[1]} and seed {key[2]}, which are in no batch")
        run.allow("case", "n_particles", "seed", "log_likelihood", *MOMENTS, "gradient")
        runs[key] = {"log_likelihood": run["log_likelihood"].array(())}
        for name in (name for name in MOMENTS if name in run and name in case.expected):
            runs[key][name] = run[name].array(case.expected[name].shape)
        if "gradient" in run and "gradient" in case.expected:
            gradient = run["gradient"].allow(*case.params)
            runs[key]["gradient"] = {
                name: gradient[name].array(case.params[name].shape) for name in gradient.value
            }
    return runs


def _replays(
    results: Field, known: dict[str, Case], entries: dict[str, Field]
) -> dict[str, Result]:
    """The outcome of each replay, by the name of its case."""
    outcomes: dict[str, Result] = {}
    keys = [key for key, stage, _ in STAGES if stage != "tangent"]
    for trace in _listed(results, "replays"):
        case = known[trace["case"].choice([name for name in known if "replay" in entries[name]])]
        if case.name in outcomes:
            raise trace.error("has the same case as an earlier replay")
        trace.allow("case", *keys)
        expected = entries[case.name]["replay"]["expected"]
        grid = len(case.y), len(expected["log_weights"].array().T)
        shapes = dict.fromkeys(keys, grid) | {"states": (*grid, case.model.state_size)}
        ours = {key: expected[key].array(shapes[key]) for key in keys}
        given = [key for key in keys if key in trace or key in ("states", "log_weights")]
        theirs = {key: trace[key].array(shapes[key]) for key in given}
        outcomes[case.name] = compare(case, ours, theirs)
    return outcomes


def _listed(results: Field, name: str) -> list[Field]:
    return results[name].elements() if name in results else []
