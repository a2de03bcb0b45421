"""dlm's settings, as one provider of onnxruntime is to be told them."""

from __future__ import annotations

from dataclasses import dataclass, field

from runner.worker.failures import EngineFailure

SWITCH_WORDS = {"1": "1", "true": "1", "on": "1", "yes": "1", "0": "0", "false": "0", "off": "0", "no": "0"}


@dataclass
class ProviderConfig:
    """What a provider is to be given, and what it will then do."""

    provider_options: dict[str, str]
    session_options: dict[str, str]
    environment: dict[str, str] = field(default_factory=dict)
    """To be set before the session is made."""
    notes: list[str] = field(default_factory=list)
    converted_to: tuple[str, ...] = ()
    """The precisions that the provider will give the model, whether `precision`, an option or a variable asks."""
    calibrates_on_first_input: bool = False
    fast_math: bool = False
    """Whether it is really on, whatever was asked."""
    cache_variables: tuple[str, ...] = ()
    """Those that give the provider a folder for compiled programs, where it may use one."""
    own_cache: str = ""
    """This model's part of the folder that the user gave it."""
    passing_environment: dict[str, str] = field(default_factory=dict)
    """To be set only while the session is made. No record shows it."""


def switch(name: str, text: str) -> bool:
    if text.lower() not in SWITCH_WORDS:
        raise EngineFailure("error", f"the option {name} is a switch, and '{text}' is neither on nor off")
    return SWITCH_WORDS[text.lower()] == "1"
