from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pytensor.graph.basic import Apply
from pytensor.link.pytorch.dispatch.basic import pytorch_funcify
from pytensor.link.pytorch.dispatch.spatial import eager, plain_kernel
from pytensor.tensor.pool import AveragePoolGrad, MaxPoolGrad, MaxPoolPushforward, Pool


pytorch_funcify.register(AveragePoolGrad, plain_kernel)
pytorch_funcify.register(MaxPoolGrad, plain_kernel)
pytorch_funcify.register(MaxPoolPushforward, plain_kernel)


@pytorch_funcify.register(Pool)
def pytorch_funcify_Pool(op: Pool, node: Apply, **kwargs: Any) -> Callable:
    pool = plain_kernel(op, node)
    if op.mode == "average":
        return pool
    pullback = plain_kernel(op.related(MaxPoolGrad), node)
    pushforward = plain_kernel(op.related(MaxPoolPushforward), node)

    # The kernel compares integer keys, which autograd cannot see through
    class MaxPool(torch.autograd.Function):
        generate_vmap_rule = True
        forward = staticmethod(lambda x: pool(x))

        @staticmethod
        def setup_context(context: Any, inputs: tuple, output: Tensor) -> None:
            context.save_for_backward(*inputs)
            context.save_for_forward(*inputs)

        @staticmethod
        def backward(context: Any, cotangent: Tensor) -> Any:
            return pullback(*context.saved_tensors, cotangent)

        @staticmethod
        def jvp(context: Any, tangent: Tensor) -> Any:
            return pushforward(*context.saved_tensors, tangent)

    def max_pool(x: Tensor) -> Any:
        return MaxPool.apply(x)

    return eager(max_pool)
