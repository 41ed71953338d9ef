"""Every docstring's example runs, and prints the documented output."""

import doctest
import inspect
from importlib import import_module

import matplotlib.pyplot as plt
import pytest

import probreg as pr
from probreg.reporting.result import Result
from tests.support import PROJECT_ROOT

MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(PROJECT_ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((PROJECT_ROOT / "probreg").rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("module", MODULES_WITH_EXAMPLES)
def test_examples_run(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = doctest.testmod(import_module(module), globs={"pr": pr}, optionflags=doctest.ELLIPSIS)
    plt.close("all")
    assert outcome.attempted
    assert not outcome.failed


def iter_public_members():
    for name in pr.__all__:
        if inspect.ismodule(exported := getattr(pr, name)):
            yield from (
                (f"{name}.{attribute}", getattr(exported, attribute))
                for attribute in exported.__all__
            )
        else:
            yield name, exported
    manual = (PROJECT_ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    for result_class in (pr.Fit, pr.Comparison):
        for name, member in inspect.getmembers(result_class, inspect.isfunction):
            if f"`{name}`" in manual:
                yield f"{result_class.__name__}.{name}", member


PUBLIC_MEMBERS = dict(iter_public_members())
del (
    PUBLIC_MEMBERS["priors.Prior"],
    PUBLIC_MEMBERS["priors.ResolvedPrior"],
)  # types, which users do not call


@pytest.mark.parametrize("result_class", [pr.Fit, pr.Comparison])
def test_public_method_annotations_evaluate(result_class):
    for name, method in inspect.getmembers(result_class, inspect.isfunction):
        if not name.startswith("_") and method.__module__.startswith("probreg.fitting"):
            assert "self" in inspect.signature(method).parameters


@pytest.mark.parametrize("name", PUBLIC_MEMBERS)
def test_public_docstring_has_an_example_and_all_parameters(name):
    member = PUBLIC_MEMBERS[name]
    docstring = inspect.getdoc(member)
    assert ">>> " in docstring
    is_called_by_users = not (inspect.isclass(member) and issubclass(member, Result | Exception))
    if is_called_by_users:
        parameters = docstring.partition("Parameters\n")[2]
        expected = inspect.signature(member).parameters.keys() - {"self"}
        assert not [name for name in expected if name not in parameters]
