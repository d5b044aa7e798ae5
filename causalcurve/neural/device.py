"""Where networks train, and how a step is replayed there."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

from causalcurve.core.arrays import Array
from causalcurve.core.threads import keep_freed_memory
from causalcurve.errors import CausalCurveError

WARM_UP_STEPS = 3  # as PyTorch's guide to CUDA graphs advises


def choose_device(name: str) -> torch.device:
    count = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    device = torch.device(("cuda" if count else "cpu") if name == "auto" else name)
    if device.type == "cuda" and (device.index or 0) >= count:
        raise CausalCurveError(
            f"device={name!r} asks for a GPU that is not there: torch {torch.__version__} sees {count or 'none'}. "
            'Install a CUDA build of torch on a machine with that GPU, or use device="cpu".'
        )
    return device


@contextmanager
def working_on(name: str) -> Iterator[torch.device]:
    """The device, made current, with gradients on whatever the caller set, and a clear error if memory runs out."""
    device = choose_device(name)
    try:
        with ExitStack() as stack:
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.enable_grad())
            if device.type == "cuda":
                stack.enter_context(torch.cuda.device(device))
            else:
                keep_freed_memory()
            yield device
    except (RuntimeError, MemoryError) as error:
        exhausted = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not exhausted and not any(words in str(error) for words in ("out of memory", "can't allocate memory")):
            raise
        remedy = 'free the GPU, or use device="cpu"' if device.type == "cuda" else "or use fewer covariates"
        raise CausalCurveError(
            f"The networks ran out of memory on {device}. Lower batch_size or width, {remedy}."
        ) from error


def upload(values: Array, device: torch.device) -> torch.Tensor:
    return torch.from_numpy(np.array(values, dtype=np.float32, order="C")).to(device)


def download(values: torch.Tensor) -> Array:
    return values.detach().cpu().numpy()


class Replayed:
    """A step that reads and writes the same tensors at every call. On a GPU, it soon becomes one CUDA graph."""

    def __init__(self, step: Callable[[], None], device: torch.device) -> None:
        self._step = step
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._graph: torch.cuda.CUDAGraph | None = None
        self._calls = 0

    def __call__(self) -> None:
        self._calls += 1
        if self._stream is None:
            self._step()
        elif self._calls <= WARM_UP_STEPS:
            # Real steps on the stream that will be captured, so that cuBLAS and autograd have set themselves up.
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._step()
            torch.cuda.current_stream().wait_stream(self._stream)
        else:
            if self._graph is None:
                self._graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(self._graph, stream=self._stream):  # records the step without running it
                    self._step()
            self._graph.replay()
