"""Numba's compiler, with a cache wherever one can be kept."""

from collections.abc import Callable
from typing import Any

from numba import njit


def compiled(*signature: str, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return njit(*signature, cache=True, **options)(function)
        except RuntimeError:  # neither the install nor the home folder can be written, as in a locked-down container
            return njit(*signature, **options)(function)

    return decorate
