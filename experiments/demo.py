"""How late is a flight, by carrier, destination, month and hour? Run by `make demo`."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import pyrotensor as pt

MODES = ["carrier", "dest", "month", "hour"]
OUT = Path(__file__).parents[1] / "out"


def plot(posterior: pt.Posterior, held_out: pd.DataFrame, cells: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    left, right = figure.subplots(1, 2)

    inside = held_out["delay"].between(held_out["lower"], held_out["upper"])
    for rows, colour, where in ((held_out[inside], "C0", "inside"), (held_out[~inside], "C3", "outside")):
        label = f"{where} its 90% interval ({len(rows) / len(held_out):.0%} of the cells)"
        left.scatter(rows["mean"], rows["delay"], s=8, alpha=0.6, color=colour, linewidths=0, label=label)
    left.axline((0, 0), slope=1, color="grey", linewidth=1)
    left.set(title="Held-out cells", xlabel="predicted delay (minutes)", ylabel="observed delay (minutes)")
    left.legend(loc="upper left")

    july = cells[cells["month"] == 7]
    (carrier, dest), day = max(july.groupby(["carrier", "dest"]), key=lambda route: len(route[1]))
    curve = posterior.predict(day)  # each row's count of flights sets the width of its interval
    right.fill_between(day["hour"], curve["lower"], curve["upper"], alpha=0.2, label="90% interval")
    right.plot(day["hour"], curve["mean"], label="prediction")
    tested = day.index.isin(held_out.index)
    right.scatter(day["hour"][~tested], day["delay"][~tested], color="black", s=16, label="fitted cell")
    right.scatter(day["hour"][tested], day["delay"][tested], color="C1", marker="D", label="held-out cell")
    right.set(title=f"{carrier} to {dest} in July", xlabel="hour of departure", ylabel="delay (minutes)")
    right.legend(loc="lower right")
    return figure


def main() -> None:
    cells = pt.datasets.flights()
    data = pt.Observations.from_frame(cells, modes=MODES, value="delay", weight="flights")
    train, test = data.split(test=0.2, seed=0)
    posterior = pt.fit(pt.CP(10), train)
    score = posterior.score(test)
    print(posterior)

    print(f"\nError on {len(test):,} held-out cells (RMSE in minutes, weighted by their flights)")
    print(f"  the mean      {pt.fit(pt.Mean(), train).score(test)['rmse']:5.1f}")
    print(f"  biases alone  {pt.fit(pt.Biases(), train).score(test)['rmse']:5.1f}")
    print(f"  CP(10)        {score['rmse']:5.1f}")
    print(f"The 90% intervals cover {score['coverage']:.1%} of them.\n")

    held_out = test.to_frame().join(posterior.predict(test))
    print(held_out.sample(6, random_state=0).round(1).to_string(index=False))

    OUT.mkdir(exist_ok=True)
    plot(posterior, held_out, cells).savefig(OUT / "flights.png", dpi=120)
    print("\nSaved out/flights.png")


if __name__ == "__main__":
    main()
