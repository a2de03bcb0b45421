"""Turn pictures into a model's input."""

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
    def __init__(self, inputs: Sequence[Port], chosen: Preprocess, config: Mapping[str, Any]) -> None:
        """What the entry has `chosen` comes first, then the model's `config`, then ImageNet's custom."""
        if len(inputs) != 1:
            names = ", ".join(port.name for port in inputs)
            raise SetupError(f"an image classifier has one input, and this model has {len(inputs)}: {names}")
        self._port = inputs[0]
        self._shape = _shape_of(self._port, chosen)
        self._bgr = chosen.channels == "bgr"
        given = _configured(config)
        size = _pair(chosen.size or self._shape.size or given.size or (_IMAGENET_SIDE,))
        if size != (self._shape.size or size) or not 0 < min(size) <= max(size) <= _LONGEST_SIDE:
            raise SetupError(f"pictures of size {size} do not fit the input '{self._port.name}' {self._port.dims}")
        self._size = size
        self._resize = _first(chosen.resize, _rescaled(given, size), _usual_resize(size))
        self._interpolation: Interpolation = chosen.interpolation or given.interpolation or "bilinear"
        is_raw, is_colour = is_whole(self._port.type), self._shape.channels == 3
        if is_raw:
            given = Preprocess()
        is_imagenet = is_colour and not is_raw and chosen.scale is None and chosen.mean is None and chosen.std is None
        self._scale = _first(chosen.scale, given.scale, 1.0 if is_raw else 1 / 255)
        self._mean = _first(chosen.mean, given.mean, _IMAGENET_MEAN if is_imagenet else (0.0,))
        self._std = _first(chosen.std, given.std, _IMAGENET_STD if is_imagenet else (1.0,))
        if not {len(self._mean), len(self._std)} <= {1, self._shape.channels} or not all(self._std):
            raise SetupError(f"`mean` and `std` do not fit the model's {self._shape.channels} channels")
        if max(self._mean) > 255 * abs(self._scale):
            cause = f"a mean of {max(self._mean):g} is above every pixel, which `scale` brings to {255 * self._scale:g}"
            raise SetupError(cause, "For a mean in pixel values, add `scale: 1` to `preprocess`.")
        is_guess = is_imagenet and given.mean is None
        self.notes = ["pictures are normalised as for ImageNet; `preprocess` changes that"] if is_guess else []
        self.row_bytes = self._shape.channels * math.prod(size) * (1 if is_raw else 2 if "16" in self._port.type else 4)

    @property
    def settings(self) -> dict[str, str]:
        steps = {"size": self._size, "resize": self._resize, "interpolation": self._interpolation}
        values = {"scale": f"{self._scale:.6g}", "mean": self._mean, "std": self._std}
        return {name: str(value) for name, value in {**steps, **values}.items()}

    def rows(self, number: int, sample: LabelledSample) -> Iterator[tuple[RowTarget, Array]]:
        yield RowTarget(number, target=sample.target), self._pixels(sample)

    def feeds(self, contents: Sequence[Array]) -> Values:
        pixels = np.stack(contents).astype(np.float32)[..., :: -1 if self._bgr else 1]
        values = (pixels * np.float32(self._scale) - np.asarray(self._mean, np.float32)) / np.asarray(self._std, "f4")
        if not self._shape.channels_last:
            values = values.transpose(0, 3, 1, 2)
        rank = len(self._port.dims or range(4))
        values = values.reshape(len(values), *{2: (-1,), 3: self._size}.get(rank, values.shape[1:]))
        return {self._port.name: tensor_from(np.rint(values) if is_whole(self._port.type) else values, self._port.type)}

    def _pixels(self, sample: LabelledSample) -> Array:
        assert sample.picture is not None
        try:
            with Image.open(sample.picture) as file:
                deep = file.mode.startswith("I")  # converting 16 bits to 8 would clip them, not scale them
                picture = Image.fromarray((np.asarray(file) >> 8).astype(np.uint8)) if deep else file
                picture = picture.convert("RGB" if self._shape.channels == 3 else "L")
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise SetupError(f"{sample.picture} cannot be read as a picture: {error}", "Mend or remove it.") from error
        return np.asarray(self._fitted(picture)).reshape(*self._size, -1)

    def _fitted(self, picture: Image.Image) -> Image.Image:
        height, width = self._size
        resampling = Image.Resampling[self._interpolation.upper()]
        if not self._resize:
            return picture.resize((width, height), resampling)
        shorter = min(picture.size)
        across, down = (self._resize * side // shorter for side in picture.size)
        left, top = (across - width) // 2, (down - height) // 2
        if max(across, down) > _LONGEST_SIDE:  # a strip, of which only the part that is kept can be afforded
            box = (side * shorter / self._resize for side in (left, top, left + width, top + height))
            return picture.crop(tuple(box)).resize((width, height), resampling)
        return picture.resize((across, down), resampling).crop((left, top, left + width, top + height))


def _shape_of(port: Port, chosen: Preprocess) -> _Shape:
    dims = [size if isinstance(size, int) else 0 for size in port.dims or (None,) * 4][1:]
    if len(dims) == 1 and (chosen.size or math.isqrt(dims[0]) ** 2 == dims[0] > 0):
        size = _pair(chosen.size or (math.isqrt(dims[0]),))
        if dims[0] / math.prod(size) in (1, 3):
            return _Shape(dims[0] // math.prod(size), size, chosen.layout == "nhwc")
    if len(dims) == 2:
        return _Shape(1, tuple(dims) if all(dims) else None)
    if len(dims) == 3:
        last = chosen.layout == "nhwc" if chosen.layout else dims[0] not in (1, 3) and dims[2] in (1, 3)
        channels, sides = (dims[2], dims[:2]) if last else (dims[0], dims[1:])
        if channels in (0, 1, 3):
            return _Shape(channels or 3, tuple(sides) if all(sides) else None, last)
    raise SetupError(f"the input '{port.name}' {port.dims} is not a batch of pictures with 1 or 3 channels")


def _configured(config: Mapping[str, Any]) -> Preprocess:
    try:
        return _from_timm(config) if "input_size" in config else _from_transformers(config) if config else Preprocess()
    except (TypeError, ValueError, KeyError, ZeroDivisionError, OverflowError) as error:
        cause = f"the model's settings for pictures are not in a form that dlm knows ({error!r})"
        raise SetupError(cause, "Mend or remove its preprocessor_config.json, and give `preprocess`.") from error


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
    """The configured margin around the crop, for a model that was exported at another size."""
    return given.resize and round(given.resize * min(size) / max(1, min(given.size or size)))


def _usual_resize(size: tuple[int, ...]) -> int:
    """Small pictures, such as digits, are used whole."""
    return int(max(size) / _IMAGENET_CROP_SHARE) if min(size) >= _IMAGENET_SIDE else 0


def _pair(size: Sequence[int]) -> tuple[int, ...]:
    return size[0], size[-1]


def _first(*choices: Any) -> Any:
    return next(choice for choice in choices if choice is not None)
