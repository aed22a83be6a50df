"""The filter's options, checked and put as the loop reads them. `Filter` documents them."""

from collections.abc import Collection

from smcref.arrays import as_fraction, check_choice
from smcref.kernels.records import LOOK_AHEAD, NO_PAIRS, PER_REGIME, Options
from smcref.kernels.resampling import SCHEMES
from smcref.model import Model
from smcref.proposals import PROPOSALS, best_proposal

RESAMPLERS = (*SCHEMES, "soft")
OPTION_NAMES = (
    *("proposal", "resampling", "ess_threshold", "uniform_share", "soft_alpha"),
    *("state_proposal", "rao_blackwellise", "seed", "workers", "first_series"),
)


def check_options(given: Collection[str], known: Collection[str]) -> None:
    """Raise for a keyword that would otherwise be reported by some private function."""
    for name in given:
        if name not in known:
            raise TypeError(f"there is no option {name!r} here; the rest are {', '.join(known)}")


def as_options(
    model: Model,
    n_particles: int,
    *,
    proposal: str = "auto",
    resampling: str = "systematic",
    ess_threshold: float = 1.0,
    uniform_share: float | None = None,
    soft_alpha: float | None = None,
) -> tuple[str, Options]:
    """The proposal that will be used, and the loop's options."""
    check_choice("proposal", proposal, PROPOSALS)
    check_choice("resampling", resampling, RESAMPLERS)
    threshold = as_fraction("ess_threshold", ess_threshold)
    usual_alpha = 0.5 if resampling == "soft" else 1.0
    alpha = usual_alpha if soft_alpha is None else as_fraction("soft_alpha", soft_alpha)
    share = {"uniform": 1.0, "equal": 1.0, "mixture": 0.5}.get(proposal, 0.0)
    if uniform_share is not None:
        if proposal != "mixture":
            raise ValueError(f'uniform_share needs proposal="mixture", got {proposal!r}')
        share = as_fraction("uniform_share", uniform_share)
    if proposal == "auto":
        proposal, share = ("bootstrap", 0.0) if alpha < 1 else best_proposal(model, n_particles)

    pair_rule = {"look_ahead": LOOK_AHEAD, "per_regime": PER_REGIME}.get(proposal, NO_PAIRS)
    if pair_rule != NO_PAIRS and alpha < 1:
        raise ValueError(f"proposal={proposal!r} resamples in its own way, so it cannot be soft")
    if pair_rule != NO_PAIRS and model.n_regimes * n_particles >= 2**31:
        raise ValueError(
            f"proposal={proposal!r} needs K x n_particles below 2^31, got "
            f'{model.n_regimes * n_particles:,}; use fewer particles, or proposal="bootstrap"'
        )
    # Wide models take shorter blocks, which stay in the cache.
    is_wide = model.state_size + model.memory_size + model.observation_size > 4
    return proposal, Options(
        SCHEMES.index("systematic" if resampling == "soft" else resampling),
        threshold,
        alpha,
        share,
        proposal == "equal" and model.n_regimes > 1,
        pair_rule,
        256 if is_wide else 1024,
    )
