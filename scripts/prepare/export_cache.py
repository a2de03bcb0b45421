"""Give a Hugging Face decoder a key-value cache that can be exported, under the names that Optimum uses."""

from __future__ import annotations

import torch
import transformers

Tensors = dict[str, torch.Tensor]

_SEQUENCE = {0: "batch", 1: "sequence"}
_PARTS = ("key", "value")


def causal_mask(mask: torch.Tensor, new_tokens: int) -> torch.Tensor:
    """transformers takes a finished mask as it is. Its own way to make one cannot be traced."""
    places = torch.arange(mask.shape[1])
    own = torch.arange(new_tokens) + (mask.shape[1] - new_tokens)
    is_earlier = (places[None, :] <= own[:, None]).float()
    return (1 - is_earlier[None, None] * mask[:, None, None, :].float()) * -10000


class WithCache(torch.nn.Module):
    """One graph for the prompt, which has an empty past, and for each later token."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, ids: torch.Tensor, mask: torch.Tensor, positions: torch.Tensor, *pasts: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(pasts[::2], pasts[1::2])):
            cache.update(keys, values, layer)
            # `update` joins them to an empty tensor of another rank, which ONNX does not allow.
            cache.layers[layer].keys, cache.layers[layer].values = keys, values
        result = self.model(
            input_ids=ids,
            attention_mask=causal_mask(mask, ids.shape[1]),
            position_ids=positions,
            past_key_values=cache,
            use_cache=True,
        )
        return (result.logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values)))


def example_step(model: torch.nn.Module, batch: int, past: int, new: int) -> tuple[Tensors, Tensors]:
    """Return the inputs of one step, and the outputs that the model gives by its own way of caching."""
    tokens = torch.randint(model.config.vocab_size, (batch, past + new))
    inputs = {
        "input_ids": tokens[:, past:],
        "attention_mask": torch.ones_like(tokens),
        "position_ids": torch.arange(past, past + new).repeat(batch, 1),
    }
    with torch.no_grad():
        whole = model(input_ids=tokens, use_cache=True)
    outputs = {"logits": whole.logits[:, past:]}
    for number, layer in enumerate(whole.past_key_values.layers):
        for part, tensor in zip(_PARTS, (layer.keys, layer.values)):
            inputs[f"past_key_values.{number}.{part}"] = tensor[:, :, :past].contiguous()
            outputs[f"present.{number}.{part}"] = tensor
    return inputs, outputs


def open_axes(inputs: Tensors, outputs: Tensors) -> dict[str, dict[int, str]]:
    axes = {name: {0: "batch", 2: "past"} for name in inputs}
    axes.update({name: {0: "batch", 2: "total"} for name in outputs})
    axes.update(dict.fromkeys(("input_ids", "position_ids", "logits"), _SEQUENCE))
    axes["attention_mask"] = {0: "batch", 1: "total"}
    return axes
