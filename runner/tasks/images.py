"""Turn images into a model's input."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from runner.accuracy.model_info import Port
from runner.accuracy.tensors import Array, is_whole, tensor_from
from runner.errors import SetupError
from runner.specs.task import Interpolation, Preprocess
from runner.tasks.datasets import LabelledSample
from runner.tasks.messages import RowTarget
from runner.worker.values import Values

_IMAGENET_SIDE = 224
_IMAGENET_CROP_SHARE = 0.875
_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)
_FILTERS: dict[int, Interpolation] = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}
_CONVNEXT_STRETCHES_FROM = 384
_LONGEST_SIDE = 8192


@dataclass(frozen=True)
class _Shape:
    channels: int
    size: tuple[int, ...] | None
    channels_last: bool = False


class ImageEncoder:
    """Resizes and normalises images. The entry's choice comes first, then the model's config, then ImageNet's usage."""

    def __init__(self, inputs: Sequence[Port], chosen: Preprocess, config: Mapping[str, Any]) -> None:
        if len(inputs) != 1:
            names = ", ".join(port.name for port in inputs)
            raise SetupError(f"an image classifier has one input, and this model has {len(inputs)}: {names}")
        self._port = inputs[0]
        self._shape = _shape_of(self._port, chosen)
        self._bgr = chosen.channels == "bgr"
        configured = _configured(config)
        self._size = self._input_size(chosen, configured)
        self._resize = _first(chosen.resize, _rescaled(configured, self._size), _usual_resize(self._size))
        self._interpolation: Interpolation = chosen.interpolation or configured.interpolation or "bilinear"
        self.notes: list[str] = []
        self._choose_normalisation(chosen, configured)
        self._check_normalisation()
        self.row_bytes = self._shape.channels * math.prod(self._size) * _bytes_per_value(self._port.type)

    def _input_size(self, chosen: Preprocess, configured: Preprocess) -> tuple[int, ...]:
        size = _pair(chosen.size or self._shape.size or configured.size or (_IMAGENET_SIDE,))
        fits_input = not self._shape.size or size == self._shape.size
        if not fits_input or min(size) <= 0 or max(size) > _LONGEST_SIDE:
            raise SetupError(f"images of size {size} do not fit the input '{self._port.name}' {self._port.dims}")
        return size

    def _choose_normalisation(self, chosen: Preprocess, configured: Preprocess) -> None:
        usual = Preprocess(scale=1 / 255, mean=(0.0,), std=(1.0,))
        is_chosen = chosen.scale is not None or chosen.mean is not None or chosen.std is not None
        if is_whole(self._port.type):  # such a model takes raw pixels, whatever its config says
            usual = Preprocess(scale=1.0, mean=(0.0,), std=(1.0,))
            configured = Preprocess()
        elif self._shape.channels == 3 and not is_chosen:
            usual = Preprocess(scale=1 / 255, mean=_IMAGENET_MEAN, std=_IMAGENET_STD)
            if configured.mean is None:
                self.notes.append("images are normalised as for ImageNet; `preprocess` changes that")
        self._scale = _first(chosen.scale, configured.scale, usual.scale)
        self._mean = _first(chosen.mean, configured.mean, usual.mean)
        self._std = _first(chosen.std, configured.std, usual.std)

    def _check_normalisation(self) -> None:
        lengths = (1, self._shape.channels)
        if len(self._mean) not in lengths or len(self._std) not in lengths or 0 in self._std:
            raise SetupError(f"`mean` and `std` do not fit the model's {self._shape.channels} channels")
        if max(self._mean) > 255 * abs(self._scale):
            cause = f"a mean of {max(self._mean):g} is above every pixel, which `scale` brings to {255 * self._scale:g}"
            raise SetupError(cause, "For a mean in pixel values, add `scale: 1` to `preprocess`.")

    @property
    def settings(self) -> dict[str, str]:
        steps = {"size": self._size, "resize": self._resize, "interpolation": self._interpolation}
        values = {"scale": f"{self._scale:.6g}", "mean": self._mean, "std": self._std}
        return {name: str(value) for name, value in {**steps, **values}.items()}

    def rows(self, number: int, sample: LabelledSample) -> Iterator[tuple[RowTarget, Array]]:
        yield RowTarget(number, target=sample.target), self._pixels(sample)

    def feeds(self, contents: Sequence[Array]) -> Values:
        pixels = np.stack(contents).astype(np.float32)
        if self._bgr:
            pixels = pixels[..., ::-1]
        mean, std = np.asarray(self._mean, np.float32), np.asarray(self._std, np.float32)
        values = (pixels * np.float32(self._scale) - mean) / std
        if not self._shape.channels_last:
            values = values.transpose(0, 3, 1, 2)
        rank = len(self._port.dims or ())
        if rank == 2:
            values = values.reshape(len(values), -1)
        elif rank == 3:
            values = values.reshape(len(values), *self._size)
        if is_whole(self._port.type):
            values = np.rint(values)
        return {self._port.name: tensor_from(values, self._port.type)}

    def _pixels(self, sample: LabelledSample) -> Array:
        assert sample.image is not None
        try:
            with Image.open(sample.image) as file:
                deep = file.mode.startswith("I")  # converting 16 bits to 8 would clip them, not scale them
                image = Image.fromarray((np.asarray(file) >> 8).astype(np.uint8)) if deep else file
                image = image.convert("RGB" if self._shape.channels == 3 else "L")
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise SetupError(f"{sample.image} cannot be read as an image: {error}", "Fix or remove it.") from error
        return np.asarray(self._fitted(image)).reshape(*self._size, -1)

    def _fitted(self, image: Image.Image) -> Image.Image:
        height, width = self._size
        resampling = Image.Resampling[self._interpolation.upper()]
        if not self._resize:
            return image.resize((width, height), resampling)
        shorter = min(image.size)
        across, down = (self._resize * side // shorter for side in image.size)
        left, top = (across - width) // 2, (down - height) // 2
        if max(across, down) > _LONGEST_SIDE:  # a strip, of which only the part that is kept can be afforded
            box = (side * shorter / self._resize for side in (left, top, left + width, top + height))
            return image.crop(tuple(box)).resize((width, height), resampling)
        return image.resize((across, down), resampling).crop((left, top, left + width, top + height))


def _bytes_per_value(element_type: str) -> int:
    if is_whole(element_type):
        return 1
    return 2 if "16" in element_type else 4


def _shape_of(port: Port, chosen: Preprocess) -> _Shape:
    """Read the channels, size and layout from the model's input. An open axis counts as 0."""
    with_batch = port.dims or (None, None, None, None)
    dims = [size if isinstance(size, int) else 0 for size in with_batch[1:]]
    if len(dims) == 1 and (flat := _flat_shape(dims[0], chosen)):
        return flat
    if len(dims) == 2:
        return _Shape(1, tuple(dims) if all(dims) else None)
    if len(dims) == 3:
        looks_last = dims[0] not in (1, 3) and dims[2] in (1, 3)
        channels_last = chosen.layout == "nhwc" if chosen.layout else looks_last
        channels, sides = (dims[2], dims[:2]) if channels_last else (dims[0], dims[1:])
        if channels in (0, 1, 3):
            return _Shape(channels or 3, tuple(sides) if all(sides) else None, channels_last)
    raise SetupError(f"the input '{port.name}' {port.dims} is not a batch of images with 1 or 3 channels")


def _flat_shape(values: int, chosen: Preprocess) -> _Shape | None:
    """Find the shape of an image that the model takes as one row: the chosen size, or else a square."""
    side = math.isqrt(values)
    if not chosen.size and (values == 0 or side * side != values):
        return None
    size = _pair(chosen.size or (side,))
    channels, left_over = divmod(values, math.prod(size))
    if left_over or channels not in (1, 3):
        return None
    return _Shape(channels, size, chosen.layout == "nhwc")


def _configured(config: Mapping[str, Any]) -> Preprocess:
    if not config:
        return Preprocess()
    try:
        return _from_timm(config) if "input_size" in config else _from_transformers(config)
    except (TypeError, ValueError, KeyError, ZeroDivisionError, OverflowError) as error:
        cause = f"the model's settings for images are not in a form that dlm knows ({error!r})"
        raise SetupError(cause, "Fix or remove its preprocessor_config.json, and give `preprocess`.") from error


def _from_transformers(config: Mapping[str, Any]) -> Preprocess:
    size = _sides(config.get("size"))
    resize = size[0] if len(size) == 1 and isinstance(config.get("size"), dict) else 0
    if config.get("crop_size") and config.get("do_center_crop", True):
        resize, size = min(size, default=0), _sides(config["crop_size"])
    elif config.get("crop_pct") and size:
        resize = int(size[0] / config["crop_pct"]) if size[0] < _CONVNEXT_STRETCHES_FROM else 0
    normalises = config.get("do_normalize", True)
    return Preprocess(
        size=size or None,
        resize=resize if size else None,
        interpolation=_FILTERS.get(config.get("resample", 2)),
        scale=float(config.get("rescale_factor", 1 / 255)) if config.get("do_rescale", True) else 1.0,
        mean=_numbers(config.get("image_mean")) if normalises else (0.0,),
        std=_numbers(config.get("image_std")) if normalises else (1.0,),
    )


def _from_timm(config: Mapping[str, Any]) -> Preprocess:
    size = tuple(int(side) for side in config["input_size"][-2:])
    return Preprocess(
        size=size,
        resize=int(min(size) / config.get("crop_pct", _IMAGENET_CROP_SHARE)),
        interpolation=next((name for name in _FILTERS.values() if name == config.get("interpolation")), None),
        mean=_numbers(config.get("mean")),
        std=_numbers(config.get("std")),
    )


def _sides(size: Any) -> tuple[int, ...]:
    if isinstance(size, dict):
        size = [size["shortest_edge"]] if "shortest_edge" in size else [size["height"], size["width"]]
    return tuple(int(side) for side in _numbers(size) or ())


def _numbers(listed: Any) -> tuple[float, ...] | None:
    return None if listed is None else tuple(map(float, listed if isinstance(listed, list) else [listed]))


def _rescaled(given: Preprocess, size: tuple[int, ...]) -> int | None:
    """Keep the configured margin around the crop, for a model that was exported at another size."""
    if not given.resize:
        return given.resize
    return round(given.resize * min(size) / max(1, min(given.size or size)))


def _usual_resize(size: tuple[int, ...]) -> int:
    """Leave ImageNet's margin around the crop. Small images, such as digits, are used whole."""
    return int(max(size) / _IMAGENET_CROP_SHARE) if min(size) >= _IMAGENET_SIDE else 0


def _pair(size: Sequence[int]) -> tuple[int, ...]:
    return size[0], size[-1]


def _first(*choices: Any) -> Any:
    return next(choice for choice in choices if choice is not None)
