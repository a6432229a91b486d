"""Plots of time against the ensemble's size, and of work against precision."""

from itertools import cycle

from matplotlib.figure import Figure

from .cases import CASES
from .contenders import CONTENDERS, OURS
from .tables import own_settings
from .targets import per_member

_PALETTE = "red black blue green purple brown teal orange hotpink olive gray deepskyblue navy peru"
_COLORS = dict(zip(CONTENDERS, cycle([*_PALETTE.split(), "gold", "lime", "tan", "indigo"])))
_STYLES = "o-", "s--", "D:", "^-."


def _against_size(results, case):
    lines = {
        name: (records[0]["contender"], [(r["n"], r["seconds"]) for r in records])
        for name, records in own_settings(results, case).items()
        if records[0]["contender"] != OURS or not records[0]["variant"]
        if "resident" not in records[0]["variant"]
    }
    ranges = [who for who, points in lines.values() if len(points) > 1]
    return lines if ranges and len(lines) > 1 else {}


def _against_error(results, case):
    if not any("rtol" in record["variant"] for record in results.find(case)):
        return {}
    lines = {}
    for who, contender in CONTENDERS.items():
        records = [r for r in results.find(case, who, resident=None) if "error" in r]
        for record in records:
            variant = record["variant"]
            if record["n"] == records[-1]["n"] and (who != OURS or "rtol" in variant):
                detail = variant.get("method") or variant.get("state", "")
                if "registers" in variant:
                    detail = f"{variant['registers']} registers wide"
                name = f"{contender.title} {detail}".strip()
                point = record["error"], per_member(record)
                lines.setdefault(name, (who, []))[1].append(point)
    return lines


def _draw(panels, x_label, y_label, path):
    columns = min(len(panels), 3)
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(4.4 * columns, 3.9 * rows), layout="constrained")
    for index, (case, lines) in enumerate(panels.items(), start=1):
        axes, drawn = figure.add_subplot(rows, columns, index), []
        for name, (who, points) in lines.items():
            style = _STYLES[drawn.count(who) % len(_STYLES)]
            x, y = zip(*sorted(points), strict=True)
            axes.loglog(x, y, style, markersize=4, color=_COLORS[who], label=name)
            drawn.append(who)
        axes.set(title=case, xlabel=x_label, ylabel=y_label)
        axes.tick_params(axis="x", which="minor", labelbottom=False)
        axes.grid(alpha=0.25)
        axes.legend(fontsize=7, loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=2)
    figure.savefig(path, dpi=90)


def save(results, folder):
    """Write the plots for which there are records, and return their paths by caption."""
    paths = {}
    for caption, suffix, lines_of, labels in [
        ("Time against size", "size", _against_size, ("members", "seconds")),
        ("Work against precision", "precision", _against_error, ("error", "seconds a member")),
    ]:
        panels = {case: lines for case in CASES if (lines := lines_of(results, case))}
        if panels:
            folder.mkdir(parents=True, exist_ok=True)
            paths[caption] = folder / f"{results.name}-{suffix}.png"
            _draw(panels, *labels, paths[caption])
    return paths
