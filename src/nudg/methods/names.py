"""The grammar of method names: `[swad-|sma-]BASE[-nu]`."""

from dataclasses import dataclass

AVERAGES = ("swad", "sma")
# They read a frozen backbone, and may share a table with any way of tuning it.
BASELINES = ("linear", "zero-shot")


@dataclass(frozen=True)
class MethodName:
    base: str
    averaging: str = ""
    nu: bool = False

    @classmethod
    def parse(cls, text: str) -> "MethodName":
        """
        >>> MethodName.parse("SWAD-NU")
        MethodName(base='erm', averaging='swad', nu=True)
        """
        words = text.strip().lower().replace("_", "-").split("-")
        averaging = words.pop(0) if words[0] in AVERAGES else ""
        nu = words[-1:] == ["nu"] and bool(averaging or words[:-1])
        base = "-".join(words[:-1] if nu else words)
        return cls(base or ("erm" if averaging else ""), averaging, nu)

    @property
    def is_baseline(self) -> bool:
        return self.base in BASELINES

    def __str__(self) -> str:
        base = "" if self.averaging and self.base == "erm" else self.base
        return "-".join(word for word in (self.averaging, base, "nu" if self.nu else "") if word)
