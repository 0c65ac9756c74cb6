"""What an engine found on its machine."""

from typing import Literal, NamedTuple

from msgspec import Struct

CPU = "cpu"
AUTO = "auto"
Need = Literal["gpu", "triton", "nvrtc"]


class Device(Struct, frozen=True):
    id: str  # "cuda:0" or "cpu"
    name: str
    memory: int
    backend: str = CPU  # or "cuda", or "rocm"
    architecture: str = ""  # such as "sm_90"


class Place(NamedTuple):
    """A device of a machine, which selects the engine that runs a case."""

    device: str = AUTO
    host: str | None = None  # a worker's name; None is this machine


class Machine(Struct, frozen=True, tag=True):
    devices: tuple[Device, ...]  # GPUs first
    versions: dict[str, str]
    missing: dict[Need, str]  # with the reason

    @property
    def has_gpu(self) -> bool:
        return self.devices[0].id != CPU

    def why_not(self, needs: tuple[Need, ...], device: str) -> str | None:
        """Says why a candidate with these needs cannot run on the device, if it cannot."""
        if "gpu" in needs and device == CPU:
            return f"needs a GPU: {self.missing.get('gpu', 'the chosen device is the CPU')}"
        return next((self.missing[need] for need in needs if need in self.missing), None)
