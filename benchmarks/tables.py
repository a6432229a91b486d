"""The results as tables, which read well both in a terminal and as Markdown."""

import math

from . import targets
from .cases import CASES
from .contenders import CONTENDERS, OURS
from .plan import HEADLINE_CASES
from .results import Results
from .targets import duration, rounded, settings

# Their peers run at many tolerances, or are not there to be raced: the targets speak for them.
_NOT_RACED = ("lorenz-one-thread", "first-solve", "call-overhead")


def table(header, rows):
    rows = [[str(cell) for cell in row] for row in rows]
    if not rows:
        return ""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def title(record):
    return ", ".join(filter(None, [CONTENDERS[record["contender"]].title, settings(record)]))


def _shares(counts: dict) -> tuple[str, str]:
    sectors, busy = counts["sectors"] / counts["least_sectors"], targets.busy_percent(counts)
    return f"{rounded(sectors)}×", f"{rounded(busy)}%"


def progress_line(record):
    line = f"{record['case']:<24}{title(record):<52}"
    if record["status"] != "ok":
        return f"{line}{record['status'].upper()}: {record['reason']}"
    if "counted" in record["variant"]:
        sectors, busy = _shares(record)
        return f"{line}counts: {sectors} the least sectors, {busy} busy lanes"
    if record["contender"] == "gpu-code":
        return f"{line}{record['registers']} registers, step loop {record['loop_instructions']}"
    line += f"N={record['n']:<14,}{duration(record['seconds']):>9}"
    line += f"  first {duration(record['first_seconds']):>8}"
    return line + (f"  error {record['error']:.1e}" if "error" in record else "")


def target_table(results):
    header = "Case", "Figure", "Target", "Measured", "Verdict", "From"
    return table(header, targets.evaluate(results))


def _series(records):
    """The records of each contender and variant, by size."""
    series = {}
    for record in sorted(records, key=lambda r: (list(CONTENDERS).index(r["contender"]), r["n"])):
        series.setdefault(title(record), []).append(record)
    return series


def own_settings(results, case):
    """The good timings of a case at its own tolerance, by contender and variant."""
    timed = [name for name in CONTENDERS if name not in ("fma", "gpu-code")]
    return _series(record for name in timed for record in results.find(case, name, rtol=None))


def _race(results, records):
    """Of one variant's records at several sizes, the one to show, our lead over it, and a note."""
    last = records[-1]
    ours = results.find(last["case"], resident=None, model_size=last["variant"].get("model_size"))
    if last["contender"] == OURS or "resident" in last["variant"] or not ours:
        return last, "", ""
    lead, note = targets.lead(ours, records)
    claim = "no claim" if math.isnan(lead) else f"{rounded(lead)}×" + " (we lose)" * (lead < 1)
    return targets.comparable(records, ours[-1]["n"]), claim, note


def peer_table(results):
    rows = []
    for case in CASES:
        series = own_settings(results, case)
        is_alone = all(records[0]["contender"] == OURS for records in series.values())
        # On a GPU the stiff models have no peer, and a short run may not have come to the others'.
        if case in _NOT_RACED or (is_alone and not (results.on_gpu and case in HEADLINE_CASES)):
            continue
        for name, records in series.items():
            first, (shown, *lead) = records[0], _race(results, records)
            compiling = duration(max(first["first_seconds"] - first["seconds"], 0))
            error = f"{shown['error']:.1e}" if "error" in shown else ""
            figures = f"{shown['n']:,}", duration(shown["seconds"]), error, compiling
            rows.append([case, name, *figures, *lead])
    header = "Case", "Solver", "N", "Time", "Error", "First call adds", "Our best lead", "From"
    return table(header, rows)


def _with_ratio(over, under):
    return duration(over), duration(under), f"{rounded(over / under)}×"


def sensitivity_table(results):
    plain, rows = results.find("sensitivities", mode="plain"), []
    for record in results.find("sensitivities", mode="forward") if plain else ():
        k = record["variant"]["inputs"]
        code = results.find("sensitivities", "gpu-code", inputs=k)
        alone = targets.per_member(plain[-1]) * record["n"]
        resources = [code[0]["registers"], code[0]["spill"]] if code else ["", ""]
        rows.append([k, *_with_ratio(record["seconds"], alone), *resources])
    header = (
        "Inputs",
        "With sensitivities",
        "Plain solve",
        "Ratio",
        "CUDA registers",
        "Spilled bytes",
    )
    return table(header, sorted(rows))


def elementwise_table(results):
    rows = []
    for record in results.find("elementwise", mode="vjp"):
        k = record["variant"]["arguments"]
        for plain in results.find("elementwise", mode="plain", arguments=k):
            if plain["n"] == record["n"]:
                rows.append([k, *_with_ratio(record["seconds"], plain["seconds"])])
    return table(("Arguments", "Value and gradients", "Value", "Ratio"), sorted(rows))


def code_table(results):
    columns = {
        "Registers": "registers",
        "Spilled bytes": "spill",
        "Stack bytes": "stack",
        "Step loop": "loop_instructions",
        "AMD VGPRs": "vgprs",
        "AMD scratch": "scratch",
    }
    rows = [
        [case, settings(record), *(record.get(key, "") for key in columns.values())]
        for case in CASES
        for record in results.find(case, "gpu-code", counted=None)
    ]
    tables = table(("Case", "Kernel", *columns), rows), count_table(results)
    return "\n\n".join(filter(None, tables))


def count_table(results: Results) -> str:
    rows = []
    for record in (record for case in CASES for record in results.find(case, "gpu-code")):
        if n := record["variant"].get("counted"):
            size = f"{n:,}", record["variant"].get("outputs", 0)
            moved = (rounded(record[key] / n) for key in ("uploaded_bytes", "downloaded_bytes"))
            stores = (f"{record[key]:,} sectors" for key in ("sectors", "least_sectors"))
            lanes = *_shares(record), targets.members_to_a_thread(record)
            rows.append([record["case"], *size, *moved, record["waits"], *stores, *lanes])
    header = (
        *("Case", "N", "Outputs", "Bytes up a member", "Bytes down a member", "Blocking waits"),
        *("Stored", "The least", "Ratio", "Busy lanes", "Members to a thread"),
    )
    caption = "These are counts from one call on a simulated card. They are not times."
    return f"{caption}\n\n{table(header, rows)}" if rows else ""


def absence_table(results):
    cases = {}
    for record in results.records:
        if record["status"] != "ok":
            key = CONTENDERS[record["contender"]].title, record["status"], record["reason"]
            cases.setdefault(key, {})[record["case"]] = None
    rows = [[*key, ", ".join(names)] for key, names in cases.items()]
    return table(("Solver", "Status", "Reason", "Cases"), rows)


SECTIONS = {
    "Targets": target_table,
    "Beside the peers": peer_table,
    "Forward sensitivities": sensitivity_table,
    "Elementwise gradients": elementwise_table,
    "GPU code": code_table,
    "Not measured": absence_table,
}


def sections(results, heading):
    texts = {name: build(results) for name, build in SECTIONS.items()}
    return "\n\n".join(f"{heading} {name}\n\n{text}" for name, text in texts.items() if text)
