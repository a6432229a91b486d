"""Tsit5 for the hand-written peers (Tsitouras 2011), on tuples of arrays of any library."""

# Row i gives stage i + 2. The last row is the solution, whose slope opens the next step.
A = (
    (0.161,),
    (-0.008480655492356989, 0.335480655492357),
    (2.8971530571054935, -6.359448489975075, 4.3622954328695815),
    (5.325864828439257, -11.748883564062828, 7.4955393428898365, -0.09249506636175525),
    (
        5.86145544294642,
        -12.92096931784711,
        8.159367898576159,
        -0.071584973281401,
        -0.028269050394068383,
    ),
    (
        0.09646076681806523,
        0.01,
        0.4798896504144996,
        1.379008574103742,
        -3.290069515436081,
        2.324710524099774,
    ),
)
ERROR = (
    0.001780011052225777,
    0.0008164344596567469,
    -0.007880878010261995,
    0.1447110071732629,
    -0.5823571654525552,
    0.45808210592918697,
    -1 / 66,
)


def combine(start, h, weights, slopes):
    """start + h * sum(weights * slopes), state by state."""
    return tuple(
        sum((h * w * k[i] for w, k in zip(weights, slopes, strict=True)), y)
        for i, y in enumerate(start)
    )


def step(f, y, slope, h):
    """The next state and the seven slopes, for an autonomous `f(y)` with `slope = f(y)`."""
    slopes = [slope]
    for row in A:
        stage = combine(y, h, row, slopes)
        slopes.append(f(stage))
    return stage, slopes


def fixed_steps(f, y, h, count):
    slope = f(y)
    for _ in range(count):
        y, (*_, slope) = step(f, y, slope, h)
    return y


def lorenz_of(case, rho):
    """The case's model as a function of the state alone."""
    return lambda y: case.model(0.0, y, case.args["sigma"], rho, case.args["beta"])
