"""One machine's measurements: the JSON file, merging, and looking records up."""

import contextlib
import datetime
import hashlib
import json
import os
import platform
import re
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from .contenders import GPU_BACKENDS, OURS

_PACKAGES = (
    *("numpy", "scipy", "llvmlite", "pyopencl", "cupy-cuda12x", "cupy-cuda13x", "cupy-rocm-7-0"),
    *("jax", "diffrax", "torch", "torchdiffeq", "torchode", "numba", "numbalsoda", "heyoka"),
    *("optimistix", "rebop", "jitcdde"),
    *("cantera", "libroadrunner", "bngsim", "python-libsbml", "mpi4py", "nvidia-cuda-nvrtc"),
)


def _processor():
    path = Path("/proc/cpuinfo")
    text = path.read_text() if path.exists() else ""
    name = re.search(r"model name\s*: (.*)", text)
    simd = [title for title in ("AVX-512", "AVX2") if title.lower().replace("-", "") in text]
    return ", ".join([name[1] if name else platform.processor() or platform.machine(), *simd[:1]])


def cores():
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def this_machine(device):
    return {
        "backend": device.backend,
        "device": _processor() if device.backend == "cpu" else device.name,
        "processor": _processor(),
        "cores": cores(),
        "system": f"{platform.system()} {platform.machine()}",
    }


def versions():
    found = {"Python": platform.python_version()}
    for name in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def stamp(library):
    """The date and a digest of the library's source, which a bare checkout has too."""
    files = sorted(Path(library.__file__).parent.rglob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
    return {"date": datetime.date.today().isoformat(), "source": digest[:8]}


def _supersedes(new, old):
    """Our own figures for a case all come from one version of the library."""
    if (new["case"], new["contender"]) != (old["case"], old["contender"]):
        return False
    stale = new["contender"] in (OURS, "gpu-code") and new["source"] != old["source"]
    return stale or (new["variant"], new["n"]) == (old["variant"], old["n"])


@dataclass
class Results:
    machine: dict
    versions: dict = field(default_factory=dict)
    records: list = field(default_factory=list)

    @classmethod
    def load(cls, path):
        return cls(**json.loads(Path(path).read_text(encoding="utf-8")))

    def save(self, path):
        """A record a line, replacing the file in one step."""
        head = json.dumps({"machine": self.machine, "versions": self.versions}, indent=1)
        lines = ",\n".join(f"  {json.dumps(record)}" for record in self.records)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        partial.write_text(f'{head[:-2]},\n "records": [\n{lines}\n ]\n}}\n', encoding="utf-8")
        partial.replace(path)

    @property
    def name(self):
        device = re.sub(r"\((R|TM)\)|@ \S+|Processor|CPU", "", self.machine["device"])
        return "-".join([self.machine["backend"], *re.findall(r"[a-z0-9]+", device.lower())])

    @property
    def on_gpu(self):
        return self.machine["backend"] in GPU_BACKENDS

    def add(self, record):
        rounded = {k: float(f"{x:.4g}") if isinstance(x, float) else x for k, x in record.items()}
        self.records = [old for old in self.records if not _supersedes(record, old)] + [rounded]

    def merge(self, other):
        if other.name != self.name:
            raise ValueError(f"results from {other.name} cannot join those from {self.name}")
        self.versions |= other.versions
        for record in other.records:
            self.add(record)

    def find(self, case, contender=OURS, **variant):
        """The good records whose variant includes these items, by size. None means absent."""
        found = [
            record
            for record in self.records
            if (record["case"], record["contender"], record["status"]) == (case, contender, "ok")
            and all(record["variant"].get(name) == value for name, value in variant.items())
        ]
        return sorted(found, key=lambda record: record["n"])

    def largest(self, case, contender=OURS, **variant):
        """The record with exactly this variant at the largest size. Raises `LookupError`."""
        return [r for r in self.find(case, contender) if r["variant"] == variant][-1]
