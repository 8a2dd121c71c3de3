"""Draw the README's table of speeds as `docs/speed.svg`."""

import re
from pathlib import Path

from matplotlib import pyplot, rcParams

ROOT = Path(__file__).parents[1]


def main() -> None:
    rows = re.findall(
        r"^\| (.+?) \| .+? s \| (.+?), .+? s \| ([\d.]+) \|$", (ROOT / "README.md").read_text("utf-8"), re.M
    )
    works, peers, ratios = zip(*rows, strict=True)
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "jaxglm"})
    figure, ax = pyplot.subplots(figsize=(8, 0.32 * len(rows) + 0.7), layout="constrained")
    bars = ax.barh(works, [float(ratio) for ratio in ratios], color="#3b6ea5")
    ax.bar_label(bars, [f"{ratio} x {peer}" for ratio, peer in zip(ratios, peers, strict=True)], padding=4)
    ax.axvline(1, color="0.3", linewidth=1)
    ax.set(xlabel="times as fast as the fastest peer", xlim=(0, 1.35 * max(map(float, ratios))))
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(ROOT / "docs" / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
