"""Sets two language models' logits against each other. They wait on disk, so that memory does not grow with steps."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from kernelscope.engine.models import thresholds
from kernelscope.schema.models import Logits, TokenDifference


@dataclass
class LogitLog:
    """Keeps for each step the last output that has a column for each token of the vocabulary."""

    folder: Path
    vocabularies: set[int]
    steps: int = 0
    tokens: list[tuple[int, int]] = field(default_factory=list)  # by step: how many went in, and their checksum
    _embedding: nn.Module | None = None
    _first: nn.Module | None = None
    _latest: torch.Tensor | None = None
    _bytes: int = 0

    def note(self, module: nn.Module, args: tuple[Any, ...], outputs: dict[str, torch.Tensor]) -> None:
        if isinstance(module, nn.Embedding) and args and self._embedding in (None, module):
            self._embedding, given = module, args[0].flatten()
            weights = torch.arange(1, len(given) + 1, device=given.device)
            self.tokens.append((args[0].shape[-1] if args[0].dim() else 1, int((given * weights).sum())))
        for name, each in outputs.items():
            is_named = name.endswith("logits") and each.dim() > 0
            if each.is_floating_point() and (is_named or (each.dim() > 1 and each.shape[-1] in self.vocabularies)):
                if self._first in (None, module):
                    self.flush()
                    self._first = module
                rows = max(1, thresholds.LOGITS_OF_A_STEP // each.shape[-1])
                sequences = (
                    each.detach().reshape(-1, *each.shape[-2:])
                    if each.dim() > 2
                    else each.detach().view(-1, 1, each.shape[-1])
                )
                self._latest = sequences[: max(1, rows // sequences.shape[1]), -rows:].clone()
                return

    def flush(self) -> None:
        if self._latest is not None and self._bytes < thresholds.LOGITS_ON_DISK:
            torch.save(self._latest.cpu(), self.folder / str(self.steps))
            self.steps, self._bytes = self.steps + 1, self._bytes + self._latest.nbytes
        self._latest = None

    def read(self, step: int) -> torch.Tensor:
        values: torch.Tensor = torch.load(self.folder / str(step), weights_only=True)
        return values


def steps_alike(reference: LogitLog, candidate: LogitLog) -> int | None:
    """Returns the first step at which the two models are given different tokens, if there is one."""
    pairs = enumerate(zip(reference.tokens, candidate.tokens, strict=False))
    return next((step for step, (theirs, own) in pairs if theirs != own), None)


def token_ranges(log: LogitLog) -> tuple[tuple[int, int], ...]:
    """With a cache each step is given only the new tokens, and without one all of them again."""
    counts = [count for count, _ in log.tokens]
    if len(counts) > 1 and counts == list(range(counts[0], counts[0] + len(counts))):
        return ((0, counts[0] - 1), *((count - 1, count - 1) for count in counts[1:]))
    if len(set(counts[1:])) > 1 or (len(counts) > 1 and counts[1] > 1):
        return ()  # These are batches of their own.
    return tuple((0, counts[0] - 1) if not step else (counts[0] + step - 1,) * 2 for step in range(len(counts)))


def compare_logits(
    reference: LogitLog,
    candidate: LogitLog,
    tokens: tuple[tuple[int, int], ...],
    eps: float,
    device: torch.device | None,
) -> Logits | None:
    """`eps` is that of the coarser model's dtype."""
    divergences, agreements, rows, first = [], [], [], None
    alike = steps_alike(reference, candidate)
    for step in range(min(reference.steps, candidate.steps, reference.steps if alike is None else alike)):
        theirs, own = (each.read(step).to(device, torch.float64) for each in (reference, candidate))
        if theirs.shape != own.shape:
            break
        wanted, given = theirs.log_softmax(-1), own.log_softmax(-1)
        divergence = torch.where(wanted == given, 0.0, wanted.exp() * (wanted - given)).sum(-1)
        differs = theirs.argmax(-1) != own.argmax(-1)
        divergences.append(max(0.0, divergence.nan_to_num(nan=torch.inf, posinf=torch.inf).mean().item()))
        agreements.append(1 - differs.double().mean().item())
        rows.append(differs.numel())
        if first is None and differs.any():
            column, sequence = differs.T.nonzero()[0].tolist()
            position = tokens[step][1] + 2 - differs.shape[1] + column if step < len(tokens) else None
            first = _difference(theirs[sequence, column], own[sequence, column], step, position, eps)
    if not rows:
        return None
    mean_kl, agreement = (
        sum(mean * count for mean, count in zip(each, rows, strict=True)) / sum(rows)
        for each in (divergences, agreements)
    )
    return Logits(tuple(divergences), tuple(agreements), mean_kl, agreement, first)


def _difference(
    theirs: torch.Tensor, own: torch.Tensor, step: int, position: int | None, eps: float
) -> TokenDifference:
    wanted, given = int(theirs.argmax()), int(own.argmax())
    margin, size = (theirs[wanted] - theirs[given]).item(), theirs[theirs.isfinite()].abs().max().item()
    is_near = margin <= max(thresholds.NEAR_TIE_ROUNDINGS * eps, thresholds.LEAST_NEAR_TIE) * size
    return TokenDifference(step, position, wanted, given, margin, is_near)
