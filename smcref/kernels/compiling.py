"""The decorators that compile smcref's kernels, and the cache that keeps them fresh."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
from llvmlite.binding import Linkage
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import intrinsic as numba_intrinsic
from numba.extending import register_jitable

from smcref.kernels.loop_hints import keep_loops_lean

F = TypeVar("F", bound=Callable[..., Any])

# Fast-math flags are explicit, so that no caller passes on one that breaks tests for NaN or -inf.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}}
_ROOT = Path(__file__).parents[2]


@cache
def _source(module: str) -> bytes:
    path = _ROOT.joinpath(*module.split("."))
    return (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_bytes()


@cache
def _digest(module: str) -> str:
    """A digest of a module's source and of all that it imports from smcref."""
    modules = [module]
    for name in modules:
        imported = re.findall(rb"^from (smcref[\w.]*) import", _source(name), re.MULTILINE)
        modules += sorted({found.decode() for found in imported} - set(modules))
    return hashlib.sha256(b"".join(map(_source, modules))).hexdigest()[:12]


class _DigestNames(CompileResultCacheImpl):  # type: ignore[misc]
    """Numba stamps only a function's own file, and would miss an edit to a helper."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._suffix = _digest(function.__module__) + "b" * bool(numba.config.BOUNDSCHECK)
        super().__init__(function)

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        return f"{super().get_filename_base(fullname, abiflags)}-{self._suffix}"


class _DigestCache(FunctionCache):  # type: ignore[misc]
    _impl_class = _DigestNames


class _Library(JITCodeLibrary):  # type: ignore[misc]
    def add_ir_module(self, ir_module: Any) -> None:
        keep_loops_lean(ir_module)
        super().add_ir_module(ir_module)


class _HelperLibrary(_Library):
    """A helper's code, which is only ever linked into kernels.

    Numba would optimise it and make machine code of it at every level of nesting. Leaving both to
    the kernel takes a third off the time to compile.
    """

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class _KernelLibrary(_Library):
    """Keeps a kernel's helpers private, so LLVM may drop the array fields that they never read."""

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:
                # Not "internal": the JIT would offer that symbol, with its arguments changed, to
                # other code that uses the same helper.
                function.linkage = Linkage.private
        super()._optimize_final_module()


def _compiling_into(kind: type[JITCodeLibrary]) -> dict[str, Any]:
    class Pipeline(Compiler):  # type: ignore[misc]
        def __init__(self, typing: Any, target: Any, unused: None, *rest: Any) -> None:
            library = kind(target.codegen(), kind.__name__)
            library.enable_object_caching()
            super().__init__(typing, target, library, *rest)

    # Without Numba's runtime there is no allocation, and so no reference counting on array views.
    return OPTIONS | {"_nrt": False, "forceinline": False, "pipeline_class": Pipeline}


_KERNEL, _HELPER = _compiling_into(_KernelLibrary), _compiling_into(_HelperLibrary)


def kernel(function: F) -> F:
    """Compile on first use, cache on disk, and release the GIL while running.

    Compiled code must reach other modules by ``from smcref.x import name``: the cache follows
    those lines to notice edits.
    """
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **_KERNEL)(function)
    with suppress(RuntimeError):  # no writable cache folder
        dispatcher._cache = _DigestCache(function)
    return cast(F, dispatcher)


def helper(function: F) -> F:
    """Make a function callable from kernels."""
    return cast(F, register_jitable(**_HELPER)(function))


def inline(function: F) -> F:
    """A helper that is always inlined, so that a loop around it can vectorise."""
    return cast(F, register_jitable(**_HELPER | {"forceinline": True})(function))


def reduction(function: F) -> F:
    """A helper whose sums may be reordered, which lets them vectorise."""
    flags = {"fastmath": {"contract", "reassoc", "nsz"}}
    return cast(F, register_jitable(**_HELPER | flags)(function))


def intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's `intrinsic`, with a type."""
    return cast(Callable[..., Any], numba_intrinsic(function))
