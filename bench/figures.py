"""Measurements with their targets, and the tables that show them."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    work: str
    value: float
    most: float  # the target
    unit: str
    digits: int = 1

    @property
    def missed(self) -> bool:
        return not self.value <= self.most

    def cells(self) -> list[str]:
        measured = f"{self.value:.{self.digits}f}{self.unit}" + ", missed" * self.missed
        return [self.work, measured, f"{self.most:g}{self.unit}"]


class Floor(Figure):
    """Its target is the least that it may be."""

    @property
    def missed(self) -> bool:
        return not self.value >= self.most

    def cells(self) -> list[str]:
        return [
            self.work,
            f"{self.value:.4g}{self.unit}" + ", missed" * self.missed,
            f"at least {self.most:g}{self.unit}",
        ]


def table(*rows: Sequence[object]) -> str:
    lines: list[Sequence[object]] = [rows[0], ["---", *["--:"] * (len(rows[0]) - 1)], *rows[1:]]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
