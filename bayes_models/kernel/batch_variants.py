"""Functions that replace others when their arguments are batches."""

from collections.abc import Callable

VARIANT_ATTRIBUTE = "batch_variant"


def declare_batch_variant[Function: Callable](original: Callable) -> Callable[[Function], Function]:
    """Return a decorator for the function that the batched mode calls in place of `original`.

    Both have the same signature and result. A variant is needed only where the scalar code uses
    the SIMD lanes for something else, such as deferred trials or quadrature nodes.
    """

    def attach_variant(variant: Function) -> Function:
        setattr(original, VARIANT_ATTRIBUTE, variant)
        return variant

    return attach_variant
