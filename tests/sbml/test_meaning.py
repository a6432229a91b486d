"""Small models, each against its closed form."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import ensemblegpu as eg
from ensemblegpu.sbml import networks

from .writing import (
    compartment,
    document,
    event,
    initial,
    line_of,
    parameter,
    reaction,
    rule,
    species,
    tag,
    variable,
)
from .writing import math as mathml

T = np.linspace(0, 2, 5)
DECAY = (
    compartment("cell", 2),
    species("S", concentration=3),
    species("P", amount=0),
    parameter("k", 99),
    parameter("share", 0.25),
    initial("P", "share * S"),
    reaction("J0", ["S"], [("P", 2)], "cell * k * S", {"k": 0.5}),
)


def solve(model, ids, sweep=None, times=T, **options):
    options = {"backend": "cpu", "rtol": 1e-10, "on_failure": "raise"} | options
    problem = model.problem((0, times[-1]), sweep=sweep)
    return eg.solve_ensemble(problem, t_eval=times, outputs=model.outputs(ids), **options)


def test_ids_name_inputs_outputs_and_derivatives(read):
    model, left = read(document(*DECAY)), np.exp(-0.5 * T)
    assert model.species == {"S": 6, "P": 1.5} and model.compartments == {"cell": 2}
    assert model.parameters == {"k": 99, "share": 0.25, "J0.k": 0.5}
    assert "J0 = cell * J0_k * S_conc" in model.source
    size, names = np.array([[2.0], [5.0]]), ["S", "[S]", "P", "J0.k"]
    found = solve(model, ["S", "[P]", "J0"], {"cell": size[:, 0]}, sensitivities=names)
    assert_allclose(found.outputs["S"], 3 * size * left)
    assert_allclose(found.outputs["J0"], 1.5 * size * left)
    assert_allclose(found.outputs["[P]"], [0.75 + 6 * (1 - left)] * 2)
    made = 0.25 + 2 * (1 - left)
    for name, slope in zip(names, (made / size, made, 1 / size, 6 * T * left), strict=True):
        assert_allclose(found.sensitivities[name].outputs["[P]"], slope + 0 * size * T, 1e-7)


def test_a_swept_value_replaces_the_files_and_initial_assignments_follow(read):
    model = read(document(*DECAY))
    problem = model.problem((0, 0)).replace(sweep=eg.grid({"S": [0, 6], "cell": [1, 2]}))
    starts = eg.solve_ensemble(problem, backend="cpu").y_final
    assert starts.tolist() == [[0, 0], [0, 0], [6, 1.5], [6, 1.5]]
    with pytest.raises(ValueError, match="the same input"):
        model.problem((0, 1), sweep={"S": [1], "[S]": [1]})
    with pytest.raises(ValueError, match="computes it"):
        model.problem((0, 1), sweep={"J0": [1]})
    with pytest.raises(ValueError, match="Did you mean 'share'"):
        model.outputs(["shares"])


def test_ids_are_only_names(read):
    ids = ["lambda", "t", "np", "y0", "y", "p", "args", "t_span", "past", "UNSET", "given", "sum"]
    ids += ["__import__", "None", "derivatives", "self"]
    total = f"<apply><plus/>{''.join(f'<ci>{name}</ci>' for name in ids)}</apply>"
    parameters = [parameter(each, 1, name="a&#10;raise SystemExit") for each in ids]
    model = read(document(*parameters, variable("x"), initial("x", "0"), rule("rate", "x", total)))
    assert "SystemExit" not in model.source
    sweep = {name: [1.0, 2.0**k] for k, name in enumerate(ids)}
    found = solve(model, ["x", "y0"], sweep, sensitivities=["y0", "p", "lambda", "t_span"])
    assert_allclose(found.outputs["x"], np.outer([len(ids), 2 ** len(ids) - 1], T))
    assert found.outputs["y0"][:, 0].tolist() == [1, 8]
    assert list(found.to_dataframe()["y0"].unique()) == [1, 8]
    for each in found.sensitivities.values():
        assert_allclose(each.outputs["x"], [T, T])


def test_rules_stoichiometry_conversion_and_a_growing_compartment(read):
    model = read(
        document(
            compartment("cell", 1, constant=False),
            species("A", amount=0, conversionFactor="factor"),
            species("B", concentration=2),
            species("C", concentration=4, boundaryCondition=True),
            parameter("factor", 3),
            *map(variable, ["dilution", "linear", "root"]),
            rule("rate", "cell", "1"),
            rule("rate", "B", "-B"),
            rule("assignment", "n", "2 * time"),
            rule("assignment", "dilution", "rateOf(C)"),
            rule("algebraic", None, "2 * linear + B - 1"),
            rule("algebraic", None, "root^3 - cell"),
            reaction("J", ["C"], [("A", "n")], "1"),
        )
    )
    truth = {
        "A": 3 * T**2,
        "B": 2 * np.exp(-T) * (1 + T),
        "[C]": 4 / (1 + T),
        "dilution": -4 / (1 + T) ** 2,
        "linear": 0.5 - np.exp(-T),
        "root": np.cbrt(1 + T),
    }
    found = solve(model, truth).outputs
    for name, values in truth.items():
        assert_allclose(found[name][0], values, 1e-7, err_msg=name)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_operators_of_mathml(read):
    x, long = 0.3, range(1, 300)
    truth = {
        "-x^2 + (-x)^2 - (x - (1 - x)) / (x / (2 * x)) + 2^-x^2": 0.8 + 2**-0.09,
        "root(3, -8 * x^3) + root(5, x) + log(3, x) + log10(x)": (
            -2 * x + x**0.2 + math.log(x, 3) + math.log10(x)
        ),
        "sec(x) + arccot(x) + arccsch(x)": 1 / math.cos(x) + math.atan(1 / x) + math.asinh(1 / x),
        "factorial(ceil(10 * x + 0.5)) + quotient(-7, 2 + x) + rem(-7, 2 + x)": 24 - 3 - 0.1,
        "xor(true, x > 0, true) + 2 * implies(x, false) + 4 * lt(0, x, 1) + 8 * and()": 13,
        "twice(twice(x, 1), x) + max(x) + min(x, 0, 1) + plus() + times()": 0.6 * 2 * x + 2,
        "piecewise(1, x > 1)": math.nan,
        "1 / 0 + x": math.inf,
        "1 / abs(0) + 1 / (x > 1)": math.inf,
        "min(-2, 1)^0.5": math.nan,
        "plus() - (x + 1)": -1.3,
        "eq(factorial(ceil(10 * x + 0.5)), 24) + floor(factorial(ceil(20 * x + 0.5)))": 5041,
        " - ".join(f"{k} * x" for k in long): x * (2 - sum(long)),
        f"piecewise({', '.join(f'{k}, x < {k / 99}' for k in long)}, 0)": 30,
    }
    twice = tag("functionDefinition", mathml("lambda(x, a, 2 * x * a + 1 - a)"), id="twice")
    rules = [rule("assignment", f"v{k}", each) for k, each in enumerate(truth)]
    ids = [f"v{k}" for k in range(len(truth))]
    model = read(document(twice, parameter("x", 9), *map(variable, ids), *rules))
    found = solve(model, ids, {"x": [x]}).outputs
    assert_allclose([found[name][0, 0] for name in ids], list(truth.values()), 1e-12)


def test_swept_values_are_reals_whatever_their_type(read):
    formulas = {"inverse": "1 / a", "root": "(-a)^0.5", "twice": "b + b", "power": "n^n"}
    rules = [rule("assignment", name, each) for name, each in formulas.items()]
    model = read(document(*(parameter(x, 1) for x in "abn"), *map(variable, formulas), *rules))
    sweep = {"a": [0.0, 4.0], "b": np.array([True, False]), "n": np.array([2, 30])}
    found = [x[:, -1] for x in solve(model, formulas, sweep).outputs.values()]
    assert_allclose(found, [[np.inf, 0.25], [0, np.nan], [2, 0], [4, 30.0**30]])


def test_an_unknown_divisor_and_avogadros_number_in_a_function(read):
    count = tag("functionDefinition", mathml("lambda(n, n * avogadro)"), id="count")
    model = read(document(count, variable("x", 0), rule("algebraic", None, "count(1e-23) / x - 2")))
    assert_allclose(solve(model, ["x"]).outputs["x"], 6.02214179 / 2)


def test_an_algebraic_rule_does_not_determine_what_it_takes_the_rate_of(read):
    balance = rule("algebraic", None, "x - rateOf(still) - 2")
    assert_allclose(
        solve(read(document(variable("x", 1), variable("still", 1), balance)), ["x"]).outputs["x"],
        2,
    )


def test_a_long_chain_of_rules_is_read_and_a_ring_is_refused(read):
    n = 1000
    chain = [rule("assignment", f"v{k + 1}", f"v{k} + 1") for k in range(n)]
    chain += [variable(f"v{k}", 0) for k in range(n + 1)]
    assert read(document(*chain, parameter("k"), initial("k", f"v{n}"))).parameters["k"] == n
    with pytest.raises(eg.ModelError, match=r"line \d+: .* depends on itself"):
        read(document(*chain, initial("v0", "v2")))


def test_a_delay_sees_an_event_just_when_its_own_variable_does(read):
    events = event("a", "time >= 0.5", {"x": "1"}), event("b", "time > 1", {"x": "2"})
    echo = variable("echo"), rule("assignment", "echo", "delay(x, 0.5)")
    found = solve(read(document(variable("x", 0), *echo, *events)), ["x", "echo"]).outputs
    assert found["x"].tolist() == [[0, 1, 1, 2, 2]] and found["echo"].tolist() == [[0, 0, 1, 1, 2]]


def test_events(read):
    model = read(
        document(
            compartment("cell", 2, constant=False),
            species("S", concentration=1),
            species("R", concentration=1),
            *(variable(name, 0) for name in ["early", "late", "lapsed", "first"]),
            parameter("lag", 0.5),
            rule("rate", "R", "0"),
            event("a", "time > 0.2", {"early": "time"}, delay="lag"),
            event("b", "time > 0.2", {"late": "time"}, delay="lag", early=False),
            event("c", "time > 0.2 && late < 0.1", {"lapsed": "1"}, "1", persistent=False),
            event(
                "d", "true", {"first": "2 * first"}, priority="1", early=False, initialValue=False
            ),
            event("e", "true", {"first": "3"}, priority="2", initialValue=False),
            event("f", "time == 1.2", {"cell": "4", "S": "5"}),
        )
    )
    truth = {"early": 0.2, "late": 0.7, "lapsed": 0, "first": 6, "S": 10, "[R]": 0.5}
    found = solve(model, truth, sensitivities=["lag"])
    assert {name: x[0, -1] for name, x in found.outputs.items()} == pytest.approx(truth)
    assert found.sensitivities["lag"].outputs["late"][0, -1] == pytest.approx(1)


def test_a_delay_sees_initial_assignments_before_the_start(read):
    model = read(
        document(
            *map(variable, ["x", "echo"]),
            variable("seen", 0),
            parameter("lag", 1),
            initial("x", "1 + time"),
            rule("rate", "x", "-delay(x, lag)"),
            rule("assignment", "echo", "delay(2 * x + time, 0.25)"),
            event("e", "delay(x, 0.5) > 0.75", {"seen": "delay(x, 0.75)"}, delay="0.5"),
        )
    )
    assert isinstance(model.problem((0, 1)), eg.DDEProblem)
    t = np.linspace(0, 1, 9)
    found, s = solve(model, ["x", "echo", "seen"], times=t).outputs, t - 0.25
    assert_allclose(found["x"][0], 1 - t**2 / 2)
    assert_allclose(found["echo"][0], 2 * np.where(s < 0, 1 + s, 1 - s**2 / 2) + s)
    assert found["seen"][0, -1] == pytest.approx(0.5)
    with pytest.raises(ValueError, match="must start there"):
        model.problem((1, 2))


def test_a_stochastic_model_with_an_event(read):
    model = read(
        document(
            compartment("cell", 0.07),
            species("S", concentration=100),
            reaction("death", ["S"], [], "cell * S"),
            event("refill", "time >= 0.5", {"S": "20 / 0.07"}, delay="0.5"),
        )
    )
    problem, times = model.problem((0, 2), stochastic=True, paths=4000), np.array([0.5, 1.5])
    counts = eg.solve_ensemble(problem, t_eval=times, seed=1, backend="cpu").y[..., 0]
    start, alive = np.array([7, 20]), np.exp(-0.5)
    assert (counts == counts.round()).all()
    assert_allclose(counts.mean(axis=0), start * alive, 0.02)
    assert_allclose(counts.var(axis=0), start * alive * (1 - alive), 0.08)


def test_a_large_network_is_written_on_arrays(read, monkeypatch):
    n = 70
    pools = [species(f"S{i}", amount=1 + i % 3) for i in range(n)]
    steps = [
        reaction(f"J{i}", [f"S{i}"], [f"S{(i + 1) % n}"], f"k * S{i}^2 * {1 + i % 5}")
        for i in range(n)
    ]
    odd = reaction("odd", [("S0", 2)], [], "S0 * piecewise(1, time < 1, 2)")
    text = document(compartment("cell", 2), *pools, parameter("k", 1), *steps, odd)
    by_line = read(text).problem((0, 1))
    monkeypatch.setattr(networks, "LEAST_REACTIONS", n)
    model = read(text)
    assert "J5" not in model.source
    y0 = by_line.y0(*by_line.args)
    truth = solve_ivp(by_line.fun, (0, 0.9), y0, args=by_line.args, rtol=1e-10, atol=1e-12).y[:, -1]
    assert_allclose(solve(model, [], times=[0, 0.9]).y_final[0], truth, 1e-7)


@pytest.mark.parametrize(
    ("elements", "culprit", "words"),
    [
        ([variable("a"), rule("rate", "a", "1")], '<parameter id="a"', "'a' has no value"),
        ([variable("a", 1), rule("rate", "a", "b")], "<rateRule", "'a' uses 'b'"),
        (
            [variable("a", 1), variable("b", 1), rule("algebraic", None, "a - b")],
            "<algebraicRule",
            "any of 'a', 'b'",
        ),
        (
            [*map(variable, "ab"), rule("assignment", "a", "time"), rule("rate", "b", "rateOf(a)")],
            "<rateRule",
            "rate",
        ),
        (
            [*DECAY[:2], reaction("J", [("S", 0.5)], [], "1")],
            "<reaction",
            "'J' changes 'S' by -0.5",
        ),
        (
            [*DECAY[:2], reaction("J", ["S"], [], "1 - S", (), True)],
            "<reaction",
            "'J' is reversible",
        ),
        ([*DECAY[:2], rule("rate", "S", "1")], "<rateRule", "'S' changes a value continuously"),
    ],
)
def test_what_cannot_be_simulated_is_refused_with_its_line(read, elements, culprit, words):
    text = document(*elements)
    with pytest.raises(eg.ModelError, match=f"model.xml, line {line_of(text, culprit)}: .*{words}"):
        read(text).problem((0, 1), stochastic=DECAY[0] in elements)
