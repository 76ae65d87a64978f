"""Every network on a GPU: its answers beside the CPU's, and its rate beside plain eager fp32.

python -m benchmarks.gpu

It needs torch, torchvision, transformers and their dependencies, and downloads nothing: the weights
are random. It exits with 1 if a network's answers differ from the CPU's by more than rounding.
"""

import argparse
import copy
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dancerec.networks import bbnn, blazepose, detr, inception, raft, rcnn, speedups, whisper, xclip
from tests.random_weights import write_raft_and_rcnn

_TOLERANCE = 0.1  # of the answers' length. bf16 keeps under three digits
Run = Callable[[], Any]


class Case(NamedTuple):
    build: Callable[[], nn.Module]
    shapes: list[tuple[int, ...]]  # of one example's inputs
    batch: int
    trains: bool = False
    in_fp32: bool = False
    scale: float | None = None  # of inputs that are not pixels


def _from_transformers(name: str, **config: int) -> nn.Module:
    import transformers

    network = getattr(transformers, f"{name}Model")(
        getattr(transformers, f"{name}Config")(**config)
    )
    options = {"skip_predictor": True} if name == "VJEPA2" else {}
    network.register_forward_hook(lambda _, inputs, output: output.last_hidden_state)
    network.register_forward_pre_hook(lambda _, inputs, __: (inputs, options), with_kwargs=True)
    return network


_TOWERS = [(224, 224, 45), (96, 96, 45), (96, 96, 45)]
_VISION = partial(inception.ThreeStreamInception, 700, 15, "Mixed_5d", True, 0.0)
_DINO = partial(_from_transformers, "Dinov2", hidden_size=384, num_attention_heads=6, patch_size=14)
CASES = {
    "X-CLIP": Case(xclip.VideoEncoder, [(8, 224, 224, 3)], 32),
    "X-CLIP's text": Case(xclip.TextEncoder, [(12,)], 64),
    "Whisper": Case(partial(whisper.FirstWhisperLayers, 3), [(80, 500)], 256, scale=1),
    "DETR": Case(detr.Detr, [(180, 320, 3)], 64),
    "BlazePose": Case(blazepose.BlazePoseNetwork, [(3, 256, 256)], 96, in_fp32=True, scale=1),
    "untuned Inception": Case(inception.UntunedInception, [(299, 299, 3)], 128),
    "DINOv2": Case(_DINO, [(3, 224, 224)], 64, scale=1),
    "V-JEPA 2": Case(partial(_from_transformers, "VJEPA2"), [(32, 3, 256, 256)], 8, scale=1),
    "vision": Case(_VISION, _TOWERS, 64),
    "vision, training": Case(_VISION, _TOWERS, 64, trains=True),
    "audio": Case(partial(bbnn.Bbnn, 700), [(84, 173)], 64, scale=255),
    "audio, training": Case(partial(bbnn.Bbnn, 700), [(84, 65)], 128, trains=True, scale=255),
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu tries this program itself")
    parser.add_argument("--only", nargs="+", choices=[*CASES, "RAFT", "Keypoint R-CNN"])
    parser.add_argument("--batch", type=int, help="in the place of each network's own")
    parser.add_argument("--compile", action="store_true", help="to see what torch.compile adds")
    parser.add_argument("--seconds", type=float, default=2, help="for each timing")
    options = parser.parse_args()
    if options.device != "cpu" and not torch.cuda.is_available():
        parser.error("torch sees no GPU.")
    device, are_right = options.device, []
    name = "CPU" if device == "cpu" else torch.cuda.get_device_name(device)
    print(f"{name}, torch {torch.__version__}, {speedups.fast_dtype(device)}\n")
    print("| network | differs from the CPU by | per second | eager fp32 | speed | busy |")
    print("|---" * 6 + "|")
    for name, error, batch, ours, plain in _runs(options):
        (took, busy), (plain_took, _) = (
            _time(run, device, options.seconds) for run in (ours, plain)
        )
        are_right.append(error < _TOLERANCE)
        rates = f"{batch / took:,.1f} | {batch / plain_took:,.1f} | {plain_took / took:.1f}"
        print(
            f"| {name} | {error:.2%}{' FAILED' * (not are_right[-1])} | {rates} | {busy} |",
            flush=True,
        )
    sys.exit(not all(are_right))


def _runs(options: argparse.Namespace) -> Iterator[tuple[str, float, int, Run, Run]]:
    device = options.device
    for name, case in CASES.items():
        if name not in (options.only or CASES):
            continue
        torch.manual_seed(0)
        plain = _with_usable_weights(case.build()).train(case.trains)
        batch = options.batch or case.batch
        inputs, ours = _inputs(case, batch), copy.deepcopy(plain)
        expected = _step(plain, [one[:2] for one in inputs], case.trains, nullcontext)
        ours = (
            speedups.place(ours, device)
            if case.trains
            else speedups.ready_for_inference(ours, device)
        )
        precision = nullcontext if case.in_fp32 else partial(speedups.mixed_precision, device)
        if not (case.trains or case.in_fp32):
            speedups.cast_once(ours, device)
        inputs = [one.to(device) for one in inputs]
        error = _error(_step(ours, [one[:2] for one in inputs], case.trains, precision), expected)
        ours = torch.compile(ours) if options.compile else ours
        plain_run = partial(_step, plain.to(device), inputs, case.trains, nullcontext)
        yield name, error, batch, partial(_step, ours, inputs, case.trains, precision), plain_run
    yield from _paper_runs(options)


def _paper_runs(options: argparse.Namespace) -> Iterator[tuple[str, float, int, Run, Run]]:
    """On a chunk, beside torchvision's own calls."""
    from torchvision.models.optical_flow import raft_large

    if not (
        wanted := {"RAFT", "Keypoint R-CNN"}.intersection(
            options.only or ["RAFT", "Keypoint R-CNN"]
        )
    ):
        return
    count, device = options.batch or 15, options.device
    coarse = torch.rand(count + 1, 3, 12, 16)
    batch = nn.functional.interpolate(coarse, (304, 536), mode="bilinear")
    images = (255 * batch).byte().permute(0, 2, 3, 1).contiguous().numpy()
    later = np.arange(count) + 1
    batch = batch.to(device)
    with tempfile.TemporaryDirectory() as name, torch.inference_mode():
        write_raft_and_rcnn(folder := Path(name))
        if "RAFT" in wanted:
            on_cpu, ours = (raft.Raft(folder / "raft-large.pth", one) for one in ("cpu", device))
            error = _error(*(torch.tensor(one(images[:2], later[:1])) for one in (ours, on_cpu)))
            plain = partial(raft_large().eval().to(device), batch[:-1], batch[1:])
            yield "RAFT", error, count, partial(ours, images, later), plain
        if "Keypoint R-CNN" in wanted:
            build = partial(rcnn.published_network, folder / "keypoint-rcnn.pth", 640, 2)
            # Random weights give many boxes of nearly one score, so its feature maps are compared.
            on_cpu, tuned = build(), build()
            ours = rcnn.Rcnn(tuned, device)
            error = _error(tuned.backbone(batch[:1])["0"], on_cpu.backbone(batch[:1].cpu())["0"])
            plain = partial(build().to(device), list(batch[:-1]))
            yield "Keypoint R-CNN", error, count, partial(ours, images[:-1]), plain


def _with_usable_weights(network: nn.Module) -> nn.Module:
    """So that a signal neither dies out nor overflows on its way, and no output is trivially 0."""
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, a=0.5)
    for parameter in network.parameters():
        if not parameter.any():
            nn.init.normal_(parameter, std=0.02)
    return network


def _inputs(case: Case, batch: int) -> list[Tensor]:
    if case.scale:
        return [torch.rand(batch, *shape) * case.scale for shape in case.shapes]
    kind = torch.long if case.build is xclip.TextEncoder else torch.uint8
    return [torch.randint(255, (batch, *shape), dtype=kind) for shape in case.shapes]


def _step(network: Any, inputs: list[Tensor], trains: bool, precision: Callable[[], Any]) -> Tensor:
    """Its outputs or, when it trains, the gradients of its last two parameters."""
    torch.manual_seed(0)
    for module in network.modules() if trains else ():
        if isinstance(module, nn.Dropout):  # whose random numbers differ between devices
            module.p = 0
    with torch.set_grad_enabled(trains), precision():
        outputs = network(*inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    if trains:
        network.zero_grad()
        nn.functional.cross_entropy(
            outputs[0].float(), outputs[0].new_zeros(len(inputs[0])).long()
        ).backward()
        outputs = [parameter.grad for parameter in list(network.parameters())[-2:]]
    return torch.cat([one.float().flatten() for one in outputs])


def _error(found: Tensor, expected: Tensor) -> float:
    return ((found.cpu() - expected.cpu()).norm() / expected.norm().cpu()).item()


def _time(run: Run, device: str, seconds: float) -> tuple[float, str]:
    """Seconds per call, and the share of them in which a kernel runs."""

    def once() -> None:
        run()
        if device != "cpu":
            torch.cuda.synchronize()

    once()
    calls, started = 0, time.perf_counter()
    while not calls or time.perf_counter() - started < seconds:
        once()
        calls += 1
    took = (time.perf_counter() - started) / calls
    if device == "cpu":
        return took, "-"
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        once()
    busy = sum(event.self_device_time_total for event in profile.key_averages()) / 1e6
    return took, f"{min(busy / took, 1):.0%}"


if __name__ == "__main__":
    main()
