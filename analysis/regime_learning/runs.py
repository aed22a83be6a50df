"""One run is one method, on one switching law's data, from one seed. Finished runs are kept."""

import hashlib
import json
import math
import time
import zlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import smcref
from analysis.common import Floats
from analysis.regime_learning import lstm
from analysis.regime_learning.plane import plane
from analysis.regime_learning.recipes import Recipe, train

N_STEPS = 51
WITH_LIKELIHOOD = "+likelihood"
TALK = ("DBPF", "LSTM", "RLDBPF", "RSDBPF", "RSPF")
METHODS = (*TALK, "RLDBPF+likelihood", "RSDBPF+likelihood", "fit", "fit+spare", "exact")


class Sizes(NamedTuple):
    n_training: int = 1000
    n_test: int = 500  # and as many for validation
    n_epochs: int = 50
    n_particles: int = 2000  # in testing


class Run(NamedTuple):
    errors: Floats  # the MSE of each test series
    first_series: Floats  # the estimates of its state, or of the first component, (T,)
    curve: Floats  # the validation loss after each epoch, or at each checkpoint of `fit`
    seconds: float  # of processor time, in training


Outcome = tuple[Run, smcref.Model | None]  # with the model, if one was learned


@cache
def _code_digest() -> str:
    """Of all the code that shapes a run, so that none made by other code is reported."""
    own = [Path(__file__).with_stem(name) for name in ("lstm", "plane", "recipes", "runs")]
    files = [*own, *sorted(Path(smcref.__file__).parent.rglob("*.py"))]
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:8]


@dataclass(frozen=True)
class Experiment:
    """The data of one switching law and repeat, and the runs on them."""

    law: str
    repeat: int
    seed: int
    sizes: Sizes
    root: Path

    @property
    def truth(self) -> smcref.Model:
        return plane() if self.law == "plane" else smcref.models.eight_regimes(self.law)

    def _seed_for(self, purpose: str) -> int:
        label = zlib.crc32(f"{self.law} {self.repeat} {purpose}".encode())
        return int(np.random.default_rng([self.seed, label]).integers(2**63))

    def data(self, purpose: str) -> smcref.Simulation:
        """The "training", "validation" or "test" series."""
        count = self.sizes.n_training if purpose == "training" else self.sizes.n_test
        return smcref.simulate(self.truth, N_STEPS, count, seed=self._seed_for(purpose))

    def _path(self, method: str, suffix: str = "run") -> Path:
        settings = "_".join(map(str, (_code_digest(), self.seed, *self.sizes)))
        return self.root / settings / f"{self.law}_{self.repeat}_{method}.{suffix}.json"

    def model(self, method: str) -> smcref.Model:
        """What a finished run learned."""
        return smcref.load(self._path(method, "model"))

    def finished(self, method: str) -> Run | None:
        if not self._path(method).exists():
            return None
        *arrays, seconds = json.loads(self._path(method).read_bytes())
        errors, first_series, curve = map(np.array, arrays)
        return Run(errors, first_series, curve, seconds)

    def _learn(self, method: str, workers: int | None) -> tuple[Any, list[float]]:
        """A model, or the LSTM's weights; and the learning curve."""
        if method in ("RSPF", "exact"):
            return self.truth, []
        training, seed = self.data("training"), self._seed_for(method)
        if method.startswith("fit"):  # it takes its validation series from the training set
            needed, size = self.truth.n_regimes, self.truth.state_size
            count = needed if method == "fit" else math.ceil(1.5 * needed)
            start = smcref.models.neural_regimes(count, state_size=size, observation_size=size)
            result = smcref.fit(start, training.y, training.x, seed=seed, workers=workers)
            return result.model, [point.validation_loss for point in result.history]
        rng = np.random.default_rng(seed)
        rest = training, self.data("validation"), self.sizes.n_epochs, rng
        if method == "LSTM":
            return train(lstm.random_weights(rng), lstm.error_gradient, lstm.predict, *rest)
        name = method.removesuffix(WITH_LIKELIHOOD)
        recipe = Recipe(name, name != method, self.truth, rng, workers)
        best, curve = train(recipe.start, recipe.gradient, recipe.predict, *rest, recipe.constrain)
        return recipe.model(best), curve

    def run(self, method: str, workers: int | None) -> Outcome:
        """Train and test a method. This touches no file, so it may run on another machine."""
        test, began = self.data("test"), time.process_time()
        learned, curve = self._learn(method, workers)
        seconds = time.process_time() - began
        if method == "LSTM":
            estimates = lstm.predict(learned, test.y[..., 0])[..., None]
        elif method == "exact":
            estimates = smcref.exact_filter(learned, test.y).mean
        else:
            options: dict[str, Any] = {"seed": self._seed_for("filter"), "workers": workers}
            size = self.sizes.n_particles
            run = smcref.particle_filter(learned, test.y, size, proposal="uniform", **options)
            estimates = run.mean
        errors = np.mean((estimates - test.x) ** 2, axis=(1, 2))
        model = None if method in ("LSTM", "exact", "RSPF") else learned
        return Run(errors, estimates[0, :, 0], np.array(curve), seconds), model

    def keep(self, method: str, outcome: Outcome) -> None:
        path, (run, model) = self._path(method), outcome
        path.parent.mkdir(parents=True, exist_ok=True)
        if model is not None:
            smcref.save(model, self._path(method, "model"))
        draft = path.with_suffix(".tmp")  # so that an interruption leaves no half of a run
        draft.write_text(json.dumps(run, default=np.ndarray.tolist))
        draft.replace(path)
