"""A model from an SBML file: its dose-response curve, and which parameters control the response."""

import os
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import ensemblegpu as eg

DOSES = np.geomspace(0.01, 100, 10 if os.environ.get("ENSEMBLEGPU_SMALL") else 200)
RATES = ["kon", "koff", "decay.k"]

model = eg.read_sbml(Path(__file__).with_name("signalling.xml"))
outputs = model.outputs(["[Kp]"])
solution = eg.solve_ensemble(
    model.problem((0, 60), sweep={"[L]": DOSES}),
    t_eval=np.linspace(0, 60, 241),
    outputs=outputs,
    summaries={"exposure": eg.Integral(outputs["[Kp]"])},
    sensitivities=RATES,
)
exposure = solution.summaries["exposure"]

figure, (course, response, control) = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
solution[:: len(DOSES) // 5].plot("[Kp]", ax=course)
course.set(xlabel="minutes", ylabel="active kinase")
response.semilogx(DOSES, exposure)
response.set(xlabel="ligand", ylabel="exposure: the integral of the activity")
for name in RATES:
    slope = solution.sensitivities[name].summaries["exposure"]
    control.semilogx(DOSES, slope * model.parameters[name] / exposure, label=name)
control.set(xlabel="ligand", ylabel="d log exposure / d log rate")
control.legend()
figure.savefig("sbml_scan.png", dpi=150)
