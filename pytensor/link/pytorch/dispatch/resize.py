from pytensor.link.pytorch.dispatch.basic import pytorch_funcify
from pytensor.link.pytorch.dispatch.spatial import plain_kernel
from pytensor.tensor.resize import Resize, ResizeGrad


pytorch_funcify.register(Resize, plain_kernel)
pytorch_funcify.register(ResizeGrad, plain_kernel)
