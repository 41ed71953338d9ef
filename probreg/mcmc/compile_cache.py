"""The sampling model for nutpie, compiled once for all column counts and cached on disk.

PyMC itself is imported only on a cache miss. This module relies on internals of nutpie and
numba. If they have changed it raises an error, and `nuts.py` uses `pm.sample`.
"""

import hashlib
import inspect
from collections.abc import Callable
from dataclasses import fields
from functools import cache, partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.ccallback import CFunc
from numba.extending import overload
from nutpie import compile_pymc

from probreg.jit import create_disk_cache
from probreg.linalg.arrays import Array
from probreg.mcmc.pytensor_config import configure_pytensor
from probreg.mcmc.reparameterization import GraphSpec, ModelData
from probreg.priors.coefficient_distributions import CoefficientPrior
from probreg.priors.distributions import SigmaPrior

_DOUBLES = types.CPointer(types.float64)
_LOG_DENSITY_SIGNATURE = types.int64(types.uint64, _DOUBLES, _DOUBLES, _DOUBLES, types.voidptr)
_EXPAND_SIGNATURE = types.int64(types.uint64, types.uint64, _DOUBLES, _DOUBLES, types.voidptr)
_NOT_FINITE = 3  # nutpie's code for a point to be treated as a divergence
# The (spec, ranks) for each cache key. Compiled code can pass a string constant, but not a class.
_graphs_by_key: dict[str, tuple[GraphSpec, str]] = {}


def build_nutpie_model(spec: GraphSpec, data: ModelData, dimension: int) -> Any:
    """Return nutpie's compiled model. Its one variable, `point`, has length `dimension`."""
    _require_known_signatures()
    ranks = "".join(str(np.ndim(array)) for array in data)
    field_values = {
        "compiled_logp_func": _compile_log_density(spec, ranks),
        "compiled_expand_func": _compile_expand_function(),
        "initial_point_func": partial(_draw_initial_point, dimension),
        "user_data": _pack_data(data),
        "n_expanded": dimension,
        "shape_info": (["point"], [slice(0, dimension)], [(dimension,)]),
        "_n_dim": dimension,
    }
    model_type = compile_pymc.CompiledPyMCModel
    return model_type(**dict.fromkeys(field.name for field in fields(model_type)) | field_values)


@cache
def _require_known_signatures() -> None:
    # A changed C signature would crash the process. Any other change raises an exception.
    placeholder_arguments: tuple[object, ...] = (None, np.zeros(()), [], {})
    _, log_density = compile_pymc._make_c_logp_func(1, *placeholder_arguments)
    _, expand = compile_pymc._make_c_expand_func(1, 1, *placeholder_arguments)
    if (log_density, expand) != (_LOG_DENSITY_SIGNATURE, _EXPAND_SIGNATURE):
        raise TypeError("The C signatures of nutpie's log density or expand function have changed.")


def _draw_initial_point(dimension: int, seed: int) -> Array:
    # Wider than the posterior, so that R-hat can detect chains that do not mix.
    return np.random.default_rng(seed).uniform(-2, 2, dimension)


def _pack_data(data: ModelData) -> Array:
    """Return one buffer: its length, each field's (start, rows, columns), and then the values."""
    matrices = [np.atleast_2d(np.asarray(array, dtype=float)) for array in data]
    starts = np.cumsum([3 * len(matrices), *(array.size for array in matrices)])
    headers = [(start, *array.shape) for start, array in zip(starts, matrices, strict=False)]
    return np.concatenate([starts[-1:], np.ravel(headers), *(array.ravel() for array in matrices)])


@numba.njit  # type: ignore[untyped-decorator]
def _unpack_matrix(buffer: Array, field: int) -> Array:
    start = int(buffer[3 * field])
    row_count, column_count = int(buffer[3 * field + 1]), int(buffer[3 * field + 2])
    return buffer[start : start + row_count * column_count].reshape((row_count, column_count))


@cache
def _compile_expand_function() -> CFunc:
    def copy_point(dimension: int, expanded_size: int, point: Any, out: Any, packed: Any) -> int:
        for index in range(dimension):
            out[index] = point[index]
        return 0

    return _IsolatedCFunc(copy_point, _EXPAND_SIGNATURE)


@cache
def _compile_log_density(spec: GraphSpec, ranks: str) -> CFunc:
    """Return the C function for `spec`. `ranks` has a digit, the ndim, for each field of data."""
    key = _compute_cache_key(spec, ranks)
    _graphs_by_key[key] = spec, ranks

    def evaluate_log_density(
        dimension: int, point: Any, gradient: Any, out: Any, packed: Any
    ) -> int:
        length = int(numba.carray(packed, 1, np.float64)[0])
        buffer = numba.carray(packed, 1 + length, np.float64)[1:]
        try:
            value, derivatives = _evaluate_graph(key, numba.carray(point, dimension), buffer)
        except Exception:  # if it escaped, numba would return 0, the code for success
            return _NOT_FINITE
        total = out[0] = value.item()
        for index in range(dimension):
            gradient[index] = derivatives[index]
            total += derivatives[index]
        return 0 if np.isfinite(total) else _NOT_FINITE

    # numba names its cache file after the function, and detects changes to this source file only.
    evaluate_log_density.__qualname__ = f"log_density_{key}"
    return _IsolatedCFunc(evaluate_log_density, _LOG_DENSITY_SIGNATURE)


def _list_graph_sources() -> list[Path]:
    """Return the files that can affect the graph: this package, the priors and the PyMC model."""
    # Importing pymc_model would import PyMC, which a cache hit avoids.
    model_spec = find_spec("probreg.backends.pymc_model")
    assert model_spec is not None
    assert model_spec.origin is not None
    prior_files = [inspect.getfile(base) for base in (SigmaPrior, CoefficientPrior)]
    package_files = sorted(Path(__file__).parent.glob("*.py"))
    return [Path(model_spec.origin), *map(Path, prior_files), *package_files]


def _compute_cache_key(spec: GraphSpec, ranks: str) -> str:
    sources = [path.read_bytes() for path in _list_graph_sources()]
    sigma = spec.sigma_type  # it may be a user's subclass, whose source is not among those files
    sigma_attributes = sigma.pymc_name, sigma.pymc_parameters, sigma.has_bounds
    inputs = [spec, sigma_attributes, ranks, *sources, version("pymc"), version("pytensor")]
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]


class _IsolatedCFunc(CFunc):
    """A cached `numba.cfunc` whose callees have private linkage.

    numba numbers functions from 1 in each process, and links cached code by those numbers. Two
    models compiled in separate processes could otherwise run each other's code.
    """

    def __init__(self, function: Callable[..., int], signature: Any) -> None:
        super().__init__(function, (signature.args, signature.return_type), locals={}, options={})
        self._cache = create_disk_cache(function)
        self.compile()

    def _compile_uncached(self) -> Any:
        with configure_pytensor("Compiling the PyMC model (once for this kind of prior)"):
            compilation = super()._compile_uncached()  # type: ignore[misc]
            library = compilation.library
            optimize = library._optimize_final_module  # runs after linking

            def privatize_and_optimize() -> None:
                for function in library._final_module.functions:
                    is_entry_point = function.name.endswith(compilation.fndesc.mangled_name)
                    if not (is_entry_point or function.is_declaration):
                        # With internal linkage it would keep its name in LLVM's JIT, and a later
                        # model would call it with arguments that the optimizer has removed.
                        function.linkage = "private"
                optimize()

            library._optimize_final_module = privatize_and_optimize
            library.finalize()
        return compilation


def _evaluate_graph(key: str, point: Any, buffer: Any) -> Any:
    """Return the log density and its gradient. It can be called only from compiled code."""
    raise NotImplementedError


@overload(_evaluate_graph, prefer_literal=True)
def _generate_graph_call(key, point, buffer):  # type: ignore
    # numba calls this while compiling, which it does only on a cache miss.
    spec, ranks = _graphs_by_key[key.literal_value]
    graph, field_indices = _compile_graph(spec, ranks)
    # numba cannot loop over arrays of different ranks, and compiles a recursion very slowly.
    suffixes = {"0": ".reshape(())", "1": "[0]", "2": ""}
    arguments = (
        f"unpack(buffer, int64({index})){suffixes[ranks[index]]}" for index in field_indices
    )
    source = f"lambda key, point, buffer: graph(point, {', '.join(arguments)})"
    return eval(source, {"graph": graph, "unpack": _unpack_matrix, "int64": np.int64})


@cache
def _compile_graph(spec: GraphSpec, ranks: str) -> tuple[Any, list[int]]:
    """Return the compiled graph, and the indices of the `ModelData` fields that it takes."""
    import pymc as pm
    import pytensor

    from probreg.mcmc.log_density import build_sampling_model

    placeholder_data = ModelData(*(np.ones((2,) * int(rank)) for rank in ranks))
    model = build_sampling_model(spec, placeholder_data)
    log_density = pm.pytensorf.rewrite_pregrad(model.logp())
    outputs = [log_density, *pytensor.grad(log_density, model.value_vars)]
    ancestors = set(pytensor.graph.ancestors(outputs))
    variables = [model[name] for name in ModelData._fields]
    field_indices = [index for index, variable in enumerate(variables) if variable in ancestors]
    inputs = {variables[index]: variables[index].type() for index in field_indices}
    with model:
        function = pm.pytensorf.compile(
            [*model.value_vars, *inputs.values()],
            pytensor.graph.clone_replace(outputs, inputs),
            mode="NUMBA",
            on_unused_input="ignore",
        )
    return function.vm.jit_fn, field_indices
