"""One optimization step, and the state that it updates: weights, their EMA and the optimizer."""

import copy
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import get_ema_multi_avg_fn

from yolomodel.modeling.network import Model, Network
from yolomodel.training.data_loading import Batch
from yolomodel.training.distributed import DistributedContext
from yolomodel.training.loss import compute_ciou_loss, compute_yolov3_loss
from yolomodel.training.options import Schedule
from yolomodel.training.targets import Targets

_WEIGHT_DECAY = 0.05  # For convolution kernels only, not for biases or batch norm.
_BACKBONE_RATE_FACTOR = 0.3  # For a pretrained backbone under a new neck.
# The `yolov3` loss is a sum over an image's boxes, and `ciou` a mean.
_MAX_GRADIENT_NORMS = {"yolov3": 100.0, "ciou": 10.0}
# The EMA's window, as a fraction of the steps so far. A fully pretrained network is accurate from
# the start, and a longer window then averages out more label noise.
_EMA_WINDOW_FRACTION = 0.05
_FINE_TUNING_EMA_WINDOW_FRACTION = 0.2
# The checkpoint's prefix for the weights that the optimizer updates, as opposed to their EMA.
_ONLINE_PREFIX = "live."


class TrainStep:
    """Trains a model. `ema_model` is the one to validate and to export."""

    def __init__(
        self, model: Model, pretrained_count: int, schedule: Schedule, context: DistributedContext
    ) -> None:
        """The first `pretrained_count` convolutions of `model` have pretrained weights."""
        network = model.network.train()
        network.to(context.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.ema_model = replace(model, network=copy.deepcopy(network).eval().requires_grad_(False))
        _freeze_layers(network, pretrained_count, schedule.frozen_stride)
        is_fine_tuning = pretrained_count == len(network.get_conv_blocks())
        self._schedule = schedule
        self._context = context
        self._network = network
        self._module = DistributedDataParallel(network) if context.world_size > 1 else network
        self._optimizer = torch.optim.AdamW(
            _build_parameter_groups(network, 0 if is_fine_tuning else pretrained_count), fused=True
        )
        self._scaler = torch.GradScaler(
            context.device.type, enabled=context.autocast_dtype == torch.float16
        )
        self._parameters = [item for item in network.parameters() if item.requires_grad]
        self._online_tensors = _get_float_tensors(network)
        self._ema_tensors = _get_float_tensors(self.ema_model.network)
        self._ema_window_fraction = (
            _FINE_TUNING_EMA_WINDOW_FRACTION if is_fine_tuning else _EMA_WINDOW_FRACTION
        )

    def run(self, batch: Batch, step: int) -> Tensor:
        """Update the weights, and return the box, objectness and class loss (3,) on the device."""
        schedule = self._schedule
        for group in self._optimizer.param_groups:
            group["lr"] = group["rate_factor"] * schedule.get_learning_rate(step)
        batch = batch.to(self._context.device)
        with self._context.autocast():
            logits = self._module(batch.images)
        losses = self._compute_losses(logits, batch.targets).mean(dim=0)
        torch.autograd.backward(self._scaler.scale(losses.sum()))
        self._scaler.unscale_(self._optimizer)
        nn.utils.clip_grad_norm_(
            self._parameters, _MAX_GRADIENT_NORMS[self.ema_model.loss], foreach=True
        )
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()
        decay = 1 - 1 / (1 + self._ema_window_fraction * step)
        update_ema = get_ema_multi_avg_fn(decay)  # type: ignore[no-untyped-call]
        update_ema(self._ema_tensors, self._online_tensors, step)
        return losses.detach()

    def state_dict(self) -> dict[str, Tensor]:
        """Return the state that resuming needs in addition to `ema_model`."""
        tensors = self._network.state_dict(prefix=_ONLINE_PREFIX)
        for name, parameter in self._network.named_parameters():
            for key, tensor in self._optimizer.state.get(parameter, {}).items():
                tensors[f"{key}.{name}"] = tensor
        return tensors

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        """Restore `state_dict`'s result. This object must have been created from `ema_model`."""
        network = self._network
        network.load_state_dict(
            {name: tensors[_ONLINE_PREFIX + name] for name in network.state_dict()}
        )
        for name, parameter in network.named_parameters():
            if f"step.{name}" in tensors:
                state = {"step": tensors[f"step.{name}"].to(parameter.device)}
                for key in ("exp_avg", "exp_avg_sq"):  # Fused AdamW needs the parameter's layout.
                    state[key] = torch.empty_like(parameter).copy_(tensors[f"{key}.{name}"])
                self._optimizer.state[parameter] = state

    def _compute_losses(self, logits: Tensor, targets: Targets) -> Tensor:
        label_smoothing = self._schedule.label_smoothing
        if self.ema_model.loss == "ciou":
            return compute_ciou_loss(logits, targets, label_smoothing)
        return compute_yolov3_loss(logits, targets, self._schedule.ignore_thresh, label_smoothing)


def _get_float_tensors(network: Network) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]


def _freeze_layers(network: Network, pretrained_count: int, max_stride: int) -> None:
    pretrained_blocks = network.get_conv_blocks()[:pretrained_count]
    for block, shape in zip(network.blocks, network.architecture.get_feature_shapes(), strict=True):
        if shape.stride > max_stride:
            break
        if block in pretrained_blocks:
            block.eval().requires_grad_(False)


def _build_parameter_groups(network: Network, backbone_count: int) -> list[dict[str, object]]:
    blocks = network.get_conv_blocks()
    parts = ((blocks[:backbone_count], _BACKBONE_RATE_FACTOR), (blocks[backbone_count:], 1.0))
    return [
        {
            "params": [
                parameter
                for block in part
                for parameter in block.parameters()
                if parameter.requires_grad and (parameter.ndim > 1) == is_kernel
            ],
            "weight_decay": _WEIGHT_DECAY if is_kernel else 0.0,
            "rate_factor": rate_factor,
        }
        for part, rate_factor in parts
        for is_kernel in (True, False)
    ]
