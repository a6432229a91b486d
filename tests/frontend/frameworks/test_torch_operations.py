"""Functions and modules in PyTorch, against PyTorch's own results."""

import copy
import math

import numpy as np
import pytest

import ensemblegpu as eg

from ..harness import Model
from .harness import assert_reads

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

MATRIX = torch.arange(16.0, dtype=torch.float64).reshape(4, 4) % 5


def elementary(t, y):
    a, b, c, d = y
    first = torch.stack([a.sin() * 0.1, torch.atan2(b, c), d.abs() ** 1.3, -torch.round(t) % 2])
    second = F.softplus(y) + F.gelu(y) * y.softmax(-1) + F.elu(y) + F.silu(y) + F.leaky_relu(y)
    return first + second + torch.where(y > 0, 1 - y, 2 / y) + y.clamp(min=-1) * (y < t).double()


def writes(t, y):
    dy = torch.zeros_like(y)
    dy[..., 0] = y[..., 1]
    head = dy[:2]
    head += t
    dy[2:].add_(y[:2], alpha=2).mul_(y[3])
    dy[3] -= 0.1
    dy[y > 1] = 0.0
    if y[0] > 0:
        dy[1] = 5
    return dy.index_add(0, torch.tensor([1, 1]), y[:2]) + F.relu(y.clone(), inplace=True)


def shapes(t, y):
    q, p = torch.chunk(y, 2, dim=-1)
    grid = F.pad(y.view(2, -1).t(), (1, 1))[:, 1:3].flatten()
    moved = y.roll(1) + q.repeat(2) * y.cumsum(0) + y.sort().values + y[y.argmax()] + y.flip(0)
    products = MATRIX @ y + torch.einsum("i,ij,j->i", y, MATRIX, y) + torch.outer(y, y).diag()
    sizes = y.size(0) * y.std() + y.norm() + y.max(0)[0] + y[None].mean(dim=1).squeeze()
    return torch.cat([p, -q], -1) + grid + moved + products + sizes + y[[0, 0, 2, 1]]


def algebra(t, y):
    mass = MATRIX + torch.diag(y) + t * torch.eye(4).double()
    waves = torch.fft.irfft(1j * torch.fft.rfft(y), 4) + torch.diff(y, prepend=t[None])
    return torch.linalg.solve(mass, y) + mass[:2, :2].inverse().sum() + mass.det() + waves


def energy(q):
    return (q[2:] ** 2).sum() / 2 - torch.cos(q[0]) * len(q) + torch.tanh(q[0] * q[1])


def derivatives(t, y):
    with torch.enable_grad():
        q = y.detach().requires_grad_(True)
        (force,) = torch.autograd.grad(t * energy(-q) + F.softplus(q @ MATRIX).sum(), q)
    return force + torch.func.grad(energy)(y) + torch.vmap(lambda row: row @ y)(MATRIX)


def mixed(t, y):
    rate = torch.exp(-t) if y[0] > 0 else math.cos(y.sum())
    dy = torch.sin(y) * rate
    return [dy[0], np.tanh(dy.numpy()[1]), dy[2].item(), max(dy[3], 0.0)]


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(5, 70), nn.LayerNorm(70), nn.Tanh(), nn.Linear(70, 4))
        self.more = nn.ModuleList([nn.GRUCell(4, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.PReLU()])
        self.stencil = nn.Conv1d(1, 1, 3, padding=1, padding_mode="circular")
        self.scaled = nn.utils.parametrizations.weight_norm(nn.Linear(4, 4))
        self.register_buffer("gain", torch.rand(4))
        self.calls = 0

    def forward(self, t, y):
        self.calls += 1
        x = self.net(torch.cat([y, t.expand(y.shape[0], 1)], 1))
        for layer in self.more:
            x = layer(x)
        return self.gain * self.scaled(x) + self.stencil(y[:, None])[:, 0]


@pytest.mark.parametrize("function", [elementary, writes, shapes, algebra, derivatives, mixed])
def test_operations(function):
    def exact(t, y):
        return [float(x) for x in function(torch.tensor(t, dtype=float), torch.tensor(y))]

    assert_reads(function, exact)


def test_a_module_in_32_bits_that_takes_a_batch():
    torch.manual_seed(0)
    module = Layers().eval()
    double = copy.deepcopy(module).double()

    def exact(t, y):
        return double(torch.tensor(t, dtype=float), torch.tensor(y)[None]).detach()

    assert_reads(module, exact)
    assert module.calls == 0


def test_constants_keep_their_digits_and_numpy_may_surround_the_tensors():
    def function(t, y):
        x = torch.tensor(y, dtype=torch.float32) * torch.tensor([0.1, 0.2, 0.3, 1e-50])
        return (x.float() + torch.full((4,), 0.1) * torch.linspace(0, 0.3, 4)).numpy() * y.std()

    weights = np.array([0.1, 0.2, 0.3, 1e-50])
    assert_reads(function, lambda t, y: (y * weights + 0.01 * np.arange(4)) * y.std())


def eigenvalues(t, y):
    return torch.linalg.eigvals(torch.diag(y)).real


def in_a_batch_of_rows(t, y):
    return torch.sin(y[:, :, [1, 0, 3, 2]]) * t


def differentiating_in_its_arguments(t, y):
    in_time, in_state = torch.autograd.grad(torch.sin(t * y).sum(), (t, y))
    return in_time + in_state


def checkpointed(t, y):
    return torch.utils.checkpoint.checkpoint(torch.mul, y, other=t, use_reentrant=False)


@pytest.mark.parametrize(
    ("function", "exact"),
    [
        (in_a_batch_of_rows, lambda t, y: np.sin(y[[1, 0, 3, 2]]) * t),
        (differentiating_in_its_arguments, lambda t, y: y @ np.cos(t * y) + t * np.cos(t * y)),
        (checkpointed, lambda t, y: t * y),
    ],
)
def test_other_ways_in_which_torchdiffeq_calls_a_model(function, exact):
    assert_reads(function, exact)


def masked(t, y):
    return y * torch.sum(y[y > 0])


def noisy(t, y):
    return F.dropout(y)


SEEN = torch.zeros(4)


def remembering(t, y):
    return SEEN.add_(y)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (eigenvalues, "PyTorch's operation `.*eig.*Write it with"),
        (masked, "computed mask.*torch.where"),
        (noisy, "random numbers.*evaluation"),
        (remembering, "carries memory"),
    ],
)
def test_refusals(function, message):
    line = function.__code__.co_firstlineno + 1
    with pytest.raises(eg.ModelError, match=f"test_torch_operations.py, line {line},.*{message}"):
        Model(function, 4)
    assert not SEEN.any()
