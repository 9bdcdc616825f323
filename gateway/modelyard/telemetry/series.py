"""Counters and histograms as plain numbers, which become Prometheus's types only in a scrape.

prometheus_client's own check their labels and take a lock at each update. One event loop needs
neither, and a request makes a dozen updates.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate, product

from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily
from prometheus_client.utils import floatToGoString


class Counter(defaultdict[tuple[str, ...], float]):
    """The totals, by their labels' values."""

    def __init__(self, name: str, meaning: str, *labels: str) -> None:
        super().__init__(int)
        self.name, self.meaning, self.labels = f"modelyard_{name}", meaning, labels

    def expect(self, *choices: Iterable[str]) -> None:
        for values in product(*choices):
            self[values] += 0

    def family(self) -> CounterMetricFamily:
        family = CounterMetricFamily(self.name, self.meaning, labels=self.labels)
        for values, total in self.items():
            family.add_metric(values, total)
        return family


class Histogram:
    """Seconds, by model."""

    labels = ("model",)

    def __init__(self, name: str, meaning: str, bounds: tuple[float, ...]) -> None:
        self.name, self.meaning = f"modelyard_{name}_seconds", meaning
        self._bounds = (*bounds, float("inf"))
        self._counts: dict[str, list[int]] = defaultdict(lambda: [0] * len(self._bounds))
        self._sums: dict[str, float] = defaultdict(float)

    def expect(self, models: Iterable[str]) -> None:
        for model in models:
            self._sums[model] += 0

    def observe(self, model: str, seconds: float) -> None:
        self._counts[model][bisect_left(self._bounds, seconds)] += 1
        self._sums[model] += seconds

    def family(self) -> HistogramMetricFamily:
        family = HistogramMetricFamily(self.name, self.meaning, labels=self.labels)
        bounds = [floatToGoString(bound) for bound in self._bounds]  # type: ignore[no-untyped-call]
        for model, total in self._sums.items():
            buckets = zip(bounds, accumulate(self._counts[model]), strict=True)
            family.add_metric([model], list(buckets), total)
        return family
