"""What is known of results that cannot equal the reference's: those of random kernels, and of quantising ones."""

from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import replace

FORMATS = {
    "fp8": "It quantises to fp8, and the reference does not",
    "int8": "It quantises to int8, and the reference does not",
    "int4": "It quantises to int4, and the reference does not",
    "mxfp4": "It quantises to fp4 with a power of two for each 32 values, and the reference does not",
    "nvfp4": "It quantises to fp4 with an fp8 scale for each 16 values, and the reference does not",
}


class Distribution(Struct, frozen=True):
    """How a candidate with a generator of its own was sampled."""

    outputs: tuple[str, ...]  # those that are random
    calls: int
    reference_calls: int
    samples: int  # of the output with the fewest random elements
    enough: bool
    false_alarm_rate: float

    def __str__(self) -> str:
        return (
            f"{self.calls:,} calls against {self.reference_calls:,} of the reference, {self.samples:,} samples; "
            f"a right kernel fails under once in {1 / self.false_alarm_rate:,.0f} checks"
        )


class Quantisation(Struct, frozen=True):
    """One output's error against an unquantised reference. Signal-to-noise ratios are in dB, and null for no error."""

    format: str
    scheme: str  # empty if none was reproduced, and then the split is an estimate
    format_snr: float | None  # of what the format must lose
    kernel_snr: float | None  # of what the kernel adds
    least_kernel_snr: float | None  # that passes
    verdict: Literal["pass", "unsure", "fail"]
    remark: str = ""

    def failed(self, remark: str = "") -> Self:
        return replace(self, verdict="fail", remark=remark or self.remark)

    def __str__(self) -> str:
        lost, added, least = (
            "no error" if each is None else f"{each:.1f} dB"
            for each in (self.format_snr, self.kernel_snr, self.least_kernel_snr)
        )
        about = "" if self.scheme else "about "
        return f"signal to noise: {about}{lost} from {self.format}, {about}{added} from the kernel, which needs {least}"
