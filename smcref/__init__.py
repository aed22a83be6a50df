"""A reference particle filter for regime-switching state-space models."""

from importlib import import_module
from typing import TYPE_CHECKING

from smcref import genealogy, learning, models
from smcref.derivative_check import check_derivatives
from smcref.engine import ZeroWeightsWarning
from smcref.exact.answer import NoExactAnswer
from smcref.exact.oracles import ExactResult, ExactScore, exact_filter, exact_score, exact_smooth
from smcref.filtering import Filter, particle_filter
from smcref.forecasting.records import Forecast, Prediction
from smcref.forecasting.series import forecast
from smcref.gradients import Score, Tangents, score
from smcref.learning.conditioning import joint_score
from smcref.learning.fitting import Fit, FitWarning, fit
from smcref.model import Model
from smcref.noise import Noise
from smcref.parameters import FlatView
from smcref.parts.custom import CustomLaw, CustomSwitching, Function
from smcref.parts.erlang import Erlang
from smcref.parts.gaussian import Gaussian
from smcref.parts.initial import Stationary, Uniform
from smcref.parts.jit import ModelError
from smcref.parts.links import Autoregression, Identity, Linear, SqrtAbs
from smcref.parts.markov import Markov
from smcref.parts.neural import Neural
from smcref.parts.neural_switching import GatedSwitching
from smcref.parts.observations import Bernoulli, Poisson, Volatility
from smcref.parts.polya import Polya
from smcref.parts.student import StudentT
from smcref.plotting import plot_run
from smcref.pointwise import Pointwise
from smcref.resampling import resample
from smcref.results import FilterResult, History, Particles
from smcref.saving import load, save
from smcref.simulation import Simulation, simulate
from smcref.smoothing import Smoothed, smooth

__version__ = "0.2.0"

__all__ = [
    "Autoregression",
    "Bernoulli",
    "CustomLaw",
    "CustomSwitching",
    "Erlang",
    "ExactResult",
    "ExactScore",
    "Filter",
    "FilterResult",
    "Fit",
    "FitWarning",
    "FlatView",
    "Forecast",
    "Function",
    "GatedSwitching",
    "Gaussian",
    "History",
    "Identity",
    "Linear",
    "Markov",
    "Model",
    "ModelError",
    "Neural",
    "NoExactAnswer",
    "Noise",
    "Particles",
    "Pointwise",
    "Poisson",
    "Polya",
    "Prediction",
    "Score",
    "Simulation",
    "Smoothed",
    "SqrtAbs",
    "Stationary",
    "StudentT",
    "Tangents",
    "Uniform",
    "Volatility",
    "ZeroWeightsWarning",
    "check_derivatives",
    "exact_filter",
    "exact_score",
    "exact_smooth",
    "fit",
    "forecast",
    "genealogy",
    "joint_score",
    "learning",
    "load",
    "models",
    "particle_filter",
    "plot_run",
    "resample",
    "save",
    "score",
    "simulate",
    "smooth",
    "verify",
]

if TYPE_CHECKING:
    from smcref import verify
else:

    def __getattr__(name):
        # Loaded on first use, so that those who only filter do not wait for it.
        if name == "verify":
            return import_module("smcref.verify")
        raise AttributeError(f"module 'smcref' has no attribute {name!r}")
