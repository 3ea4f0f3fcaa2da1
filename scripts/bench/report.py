"""The benchmark's table and chart. A ratio is the peer's time over ours."""

from pathlib import Path
from statistics import geometric_mean

from bench.measure import Row


def ratios(rows: list[Row], peer: str) -> dict[str, float]:
    return {row.name: row.peers[peer] / row.ours for row in rows if peer in row.peers}


def table(rows: list[Row], peers: list[str]) -> str:
    columns = [ratios(rows, peer) for peer in peers]
    lines = [["Case", "Ours, ms", "Copy, ms", "Compile, s", *peers]]
    for row in rows:
        times = [row.ours * 1e3, row.copy * 1e3, row.compile]
        gains = [f"{c[row.name]:.2f}x" if row.name in c else "" for c in columns]
        lines.append([row.name, *(f"{t:.2f}" for t in times), *gains])
    for label, summary in ("Geometric mean", geometric_mean), ("Lowest", min):
        lines.append(
            [label, "", "", "", *(f"{summary(c.values()):.2f}x" for c in columns)]
        )

    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
    return "\n".join(
        "| " + " | ".join([name.ljust(first), *map(str.rjust, cells, widths)]) + " |"
        for name, *cells in lines
    )


def chart(rows: list[Row], peers: list[str], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 2 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    names = [row.name for row in rows]
    for peer, marker in zip(peers, "osD", strict=False):
        gains = ratios(rows, peer)
        axes.plot([*gains.values()], [*map(names.index, gains)], marker, label=peer)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    axes.set(
        title=title, xlabel="Peer's time over ours (right of the line: we are faster)"
    )
    if peers:
        figure.legend(loc="outside lower center", ncols=len(peers))
    figure.savefig(path, dpi=120)
